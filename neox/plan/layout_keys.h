// A layout as config keys: its ranks and machines, and what `--set` must give to select it.
#ifndef NEOX_PLAN_LAYOUT_KEYS_H
#define NEOX_PLAN_LAYOUT_KEYS_H

#include "config/config.h"

// Gives a config that many ranks, with num_gpus and num_nodes to match where it has them. Ranks
// that need several machines always get num_nodes, unless a hostfile or an allocation places them.
void layout_set_ranks(Config *config, int64_t ranks);
int64_t layout_ranks_per_machine(const Config *config);

// Those three keys, as far as the config has them. The caller owns the reference.
json_t *layout_rank_keys(const Config *config);

// The keys, by their dotted names, that turn the original into a candidate's config. The caller
// owns the reference.
json_t *layout_keys(const Config *candidate, const Config *original);

// "PREFIXKEY=VALUE", as `--set` takes it. The caller frees it.
char *layout_assignment(const char *prefix, const char *key, const json_t *value);

#endif
