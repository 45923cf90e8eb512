// Dealing a list of documents into samples that hold them whole.
#ifndef NEOX_DATA_LOADER_DEALING_H
#define NEOX_DATA_LOADER_DEALING_H

#include "data/loader/order.h"

// Each writes the samples' places in the list, and returns their number, which is at most `count`.
// No stretch is empty.

// In the list's order: a sample takes stretches until the next would not fit.
int64_t deal_in_turn(const Stretch *list, int64_t count, int64_t capacity, SamplePlace *places);

// By best-fit decreasing, within each window of the list that has the tokens of 256 samples. It
// reorders the list, to bring each sample's stretches together. None is longer than `capacity`.
int64_t deal_by_best_fit(Stretch *list, int64_t count, int64_t capacity, SamplePlace *places);

#endif
