// What may differ between a config and the one that a checkpoint was saved with.
#ifndef NEOX_TRAIN_CONTINUITY_H
#define NEOX_TRAIN_CONTINUITY_H

#include "config/config.h"

// Fails, naming the key, if ids would mean something else under `config`.
bool continuity_of_tokenizer(const Config *config, const Config *stored, const char *folder,
                             Error *error);

// Fails likewise if the stored moments would.
bool continuity_of_optimizer(const Config *config, const Config *stored, const char *folder,
                             Error *error);

// Fails likewise if the learning-rate schedule has changed, unless a key says which one wins.
bool continuity_of_schedule(Config *config, const Config *stored, const char *folder, Error *error);

// Whether nothing differs that someone would go back to an earlier step in order to change.
bool continuity_is_same_attempt(const Config *config, const Config *stored);

// Warns of each change that is allowed, but makes the resumed run a different one.
void continuity_report_changes(const Config *config, const Config *stored);

#endif
