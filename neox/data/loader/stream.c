#include "data/loader/stream.h"

#include <stdlib.h>

#include "base/memory.h"

static bool build_blend(Stream *stream, Span items, const DataConfig *cache, Error *error) {
    const Selection *selection = &stream->selection;
    return blend_build(&stream->blend, (FloatList){selection->weights, selection->count}, items,
                       selection->ranges->source->text.prefix, cache, error);
}

static bool order_range(Packing *packing, const DocumentRange *range, int64_t wanted,
                        const DataConfig *cache, Error *error) {
    if (range->rules.method != PACKING_BEST_FIT)
        return packing_build(packing, range, wanted, cache, error);
    SourceHistory history = {range->source, &(Reading){range->rules, wanted}, 1};
    return remainder_build(packing, &(int64_t){0}, history, cache, error);
}

static bool order_range_once(Packing *packing, const DocumentRange *range, const DataConfig *cache,
                             Error *error) {
    if (range->rules.method != PACKING_BEST_FIT)
        return packing_build_once(packing, range, cache, error);
    int64_t samples;
    return remainder_count_epochs(range, 1, &samples, error) &&
           order_range(packing, range, samples, cache, error);
}

// Only the `needed` items of the blend are worked out, however many samples the sources make.
static bool order_afresh(Stream *stream, const int64_t *demands, int64_t needed, int64_t period,
                         const DataConfig *cache, Error *error) {
    const Selection *selection = &stream->selection;
    stream->packings = memory_new((size_t)selection->count, sizeof *stream->packings);
    int64_t samples = 0;
    for (int64_t i = 0; i < selection->count; i++) {
        if (!order_range(&stream->packings[i], &selection->ranges[i], demands[i], cache, error))
            return false;
        samples += stream->packings[i].order.sample_count;
    }
    stream->length = period ? period : selection->count > 1 ? samples : INT64_MAX;
    return build_blend(stream, (Span){0, min_i64(needed, stream->length)}, cache, error);
}

bool stream_order_held_out(Stream *stream, const Config *config, Split split, Error *error) {
    const Selection *selection = &stream->selection;
    const TrainingConfig *training = &config->training;
    int64_t batch = training->train_batch_size;
    int64_t period = selection->replays ? selection_epoch_samples(selection) / batch * batch : 0;
    int64_t *demands = memory_new((size_t)selection->count, sizeof *demands);
    selection_demands(selection, training, split, demands);
    bool ok =
        order_afresh(stream, demands, split_demand(training, split), period, &config->data, error);
    free(demands);
    return ok;
}

bool stream_order_once(Stream *stream, const DataConfig *cache, Error *error) {
    Selection *selection = &stream->selection;
    stream->packings = memory_new((size_t)selection->count, sizeof *stream->packings);
    for (int64_t i = 0; i < selection->count; i++) {
        if (!order_range_once(&stream->packings[i], &selection->ranges[i], cache, error))
            return false;
        selection->weights[i] = (double)stream->packings[i].order.sample_count;
        stream->length += stream->packings[i].order.sample_count;
    }
    stream->is_read_once = true;
    return build_blend(stream, (Span){0, stream->length}, cache, error);
}

static bool order_first_phase(Stream *stream, const DataPhase *phase, const DataConfig *cache,
                              Error *error) {
    int64_t *demands = memory_new((size_t)phase->source_count, sizeof *demands);
    for (int64_t i = 0; i < phase->source_count; i++)
        demands[i] = phase->sources[i].reading.wanted;
    bool ok = order_afresh(stream, demands, phase_samples(phase, phase->end_step), phase->period,
                           cache, error);
    free(demands);
    return ok;
}

bool stream_order_phase(Stream *stream, const DataPosition *position, const DataConfig *cache,
                        Error *error) {
    const DataPhase *phase = position_last(position);
    if (position->count == 1)
        return order_first_phase(stream, phase, cache, error);
    stream->packings = memory_new((size_t)phase->source_count, sizeof *stream->packings);
    stream->length = phase_samples(phase, phase->end_step);
    Reading *readings = memory_new((size_t)position->count, sizeof *readings);
    bool ok = true;
    for (int64_t i = 0; ok && i < phase->source_count; i++) {
        Source *source = stream->selection.ranges[i].source;
        int64_t repeats;
        ok = remainder_build(&stream->packings[i], &repeats,
                             position_history(position, i, source, readings), cache, error);
        stream->repeats += repeats;
    }
    free(readings);
    Span items = {phase->blend_start, phase->blend_start + stream->length};
    return ok && build_blend(stream, items, cache, error);
}

void stream_free(Stream *stream) {
    for (int64_t i = 0; stream->packings && i < stream->selection.count; i++)
        packing_free(&stream->packings[i]);
    free(stream->packings);
    blend_free(&stream->blend);
    selection_free(&stream->selection);
    *stream = (Stream){0};
}

double stream_epoch_samples(const Stream *stream, int64_t source) {
    const DocumentRange *range = &stream->selection.ranges[source];
    const Order *order = stream->packings ? &stream->packings[source].order : NULL;
    int64_t method = range->rules.method;
    if ((method != PACK_IMPL_PACK_UNTIL_OVERFLOW && method != PACKING_BEST_FIT) || !order ||
        order->sample_count == 0)
        return range_epoch_samples(range);
    return (double)range_epoch_documents(range) * (double)order->sample_count /
           (double)order->entry_count;
}

// Leaves `order` NULL for a sample that is padding.
static bool pick(Stream *stream, int64_t item, const Order **order, int64_t *place, Error *error) {
    *order = NULL;
    if (stream->length == 0)
        return fail_input(error, "the run has no steps left; raise train_iters");
    if (stream->is_read_once && item >= stream->length)
        return true;
    BlendPick picked;
    if (!blend_pick(&stream->blend, item % stream->length, &picked, error))
        return false;
    const Packing *packing = &stream->packings[picked.source];
    *order = &packing->order;
    *place = packing->first_item + picked.item;
    return packing->order.sample_count > 0 ||
           fail_input(error, "the checkpoint's position in %s is damaged",
                      stream->selection.ranges[picked.source].source->text.prefix);
}

bool stream_read(Stream *stream, int64_t item, Sample *sample, Error *error) {
    int64_t seq_length = stream->selection.ranges->rules.seq_length, place;
    const Order *order;
    if (!pick(stream, item, &order, &place, error))
        return false;
    if (order)
        return order_read(order, place, seq_length, sample, error);
    sample->length = 0;
    sample_pad(sample, seq_length);
    return true;
}

bool stream_find_example(Stream *stream, int64_t item, Example *example, Error *error) {
    const Order *order;
    int64_t place;
    if (!pick(stream, item, &order, &place, error))
        return false;
    *example = (Example){order ? order->source->examples : NULL};
    return !order || order_find(order, place, &example->document, error);
}
