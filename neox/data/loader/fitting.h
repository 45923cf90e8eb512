// The keys that follow from the lengths of a run's documents.
#ifndef NEOX_DATA_LOADER_FITTING_H
#define NEOX_DATA_LOADER_FITTING_H

#include "data/raw/raw_data.h"

// Under fit_seq_length, lowers seq_length. Where whole documents are only a default, and plain text
// would lose its end to them, makes pack_impl `packed`. Data that cannot be opened is passed over.
//
// The default of best_fit gives way to pack_until_overflow in the stored order, and in a run that
// has had that so far. `stored` is the config of the checkpoint that is resumed or evaluated, or
// NULL.
void fit_config_to_data(Config *config, const RawData *raw, const Config *stored);

#endif
