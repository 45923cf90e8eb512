#include "data/loader/fitting.h"

#include "base/log.h"
#include "config/inherit.h"
#include "data/loader/selection.h"

typedef struct {
    int64_t longest;
    int64_t long_texts; // the documents that do not fit in a sample
    bool has_labels;
} Lengths;

static Lengths measure_lengths(const Config *config, const RawData *raw) {
    Lengths lengths = {0};
    Sources sources = {.vocabulary_size = INT32_MAX, .raw = raw};
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        Selection selection;
        Error ignored;
        bool opened = selection_open(&selection, &sources, config, split, &ignored);
        for (int64_t i = 0; opened && i < selection.count; i++) {
            const DocumentRange *range = &selection.ranges[i];
            lengths.longest = max_i64(lengths.longest, range->longest);
            lengths.long_texts += range->long_count;
            lengths.has_labels |= range->source->labels.prefix != NULL;
        }
        selection_free(&selection);
    }
    sources_close(&sources);
    return lengths;
}

void fit_config_to_data(Config *config, const RawData *raw, const Config *stored) {
    bool is_default = config_is_finetuning_default(config, "pack_impl");
    bool was_in_turn = stored && stored->data.pack_impl == PACK_IMPL_PACK_UNTIL_OVERFLOW;
    if (is_default && config->data.pack_impl == PACK_IMPL_BEST_FIT &&
        (was_in_turn || !config->data.shuffle))
        config->data.pack_impl = PACK_IMPL_PACK_UNTIL_OVERFLOW;
    bool may_join = is_default && config->data.allow_chopped;
    if (!may_join && !config->data.fit_seq_length)
        return;
    Lengths lengths = measure_lengths(config, raw);
    if (config->data.fit_seq_length)
        config_fit_seq_length(config, lengths.longest);
    // A response that has lost its prompt would teach nothing good.
    if (may_join && lengths.long_texts > 0 && !lengths.has_labels) {
        log_notice("pack_impl is packed, so that a document goes on in the next sample: whole "
                   "documents would cut the ends off %s that have over %s tokens (seq_length + 1)",
                   label_count(lengths.long_texts).text,
                   label_count(config->model.seq_length + 1).text);
        config_join_documents(config);
    }
}
