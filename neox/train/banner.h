// What a run says before its first step: the settings in effect, not the ones asked for.
#ifndef NEOX_TRAIN_BANNER_H
#define NEOX_TRAIN_BANNER_H

#include "train/origin.h"

void banner_print(const Engine *engine, const Loader *loader, const Origin *origin);

// Its first lines alone: the device, precision, layout, model and memory.
void banner_print_engine(const Engine *engine);

#endif
