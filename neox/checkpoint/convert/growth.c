#include "checkpoint/convert/growth.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

// The parts of a state's holdings that are stored, as a state of their own.
typedef struct {
    const ModelState *whole;
    int64_t *positions; // of each, among the whole's holdings
} StoredPart;

// Its range may be empty. A tensor that grows is sliced along the vocabulary, so the stored
// elements of a slice come first, and keep their numbers.
static Holding clip(const StoredWeights *stored, const ModelState *state, Holding holding) {
    const Parameter *wanted = &state->parameters->rows[holding.row];
    holding.row = parameter_table_find(stored->table, wanted->name);
    if (holding.row < 0)
        return (Holding){-1};
    const Parameter *parameter = &stored->table->rows[holding.row];
    if (parameter->shape[0] == wanted->shape[0])
        return holding;
    assert(parameter_axis(parameter) == 0);
    holding.slice = span_overlap(holding.slice, (Span){0, parameter->shape[0]});
    holding.range = span_overlap(
        holding.range, (Span){0, span_length(holding.slice) * parameter_row_width(parameter)});
    return holding;
}

static bool pass_on(void *context, const StateChunk *chunk, Error *error) {
    const StoredPart *part = context;
    StateChunk renumbered = *chunk;
    renumbered.holding = part->positions[chunk->holding];
    return part->whole->transfer(part->whole->context, &renumbered, error);
}

static bool load_stored_part(const StoredWeights *stored, const ModelState *state, Error *error) {
    Holding *holdings = memory_new((size_t)state->holding_count, sizeof *holdings);
    StoredPart part = {state, memory_new((size_t)state->holding_count, sizeof *part.positions)};
    ModelState clipped = {.parameters = stored->table,
                          .holdings = holdings,
                          .kind_count = 1,
                          .transfer = pass_on,
                          .context = &part};
    for (int64_t i = 0; i < state->holding_count; i++) {
        holdings[clipped.holding_count] = clip(stored, state, state->holdings[i]);
        part.positions[clipped.holding_count] = i;
        clipped.holding_count += span_length(holdings[clipped.holding_count].range) > 0;
    }
    bool ok = stored->load(stored->context, &clipped, error);
    free(part.positions);
    free(holdings);
    return ok;
}

// Adds the stored rows of a tensor to `sums`, [width].
static bool sum_rows(const StoredWeights *stored, int64_t index, double *sums, Error *error) {
    const Parameter *parameter = &stored->table->rows[index];
    int64_t width = parameter_row_width(parameter),
            at_once = max_i64(1, TENSOR_CHUNK_ELEMENTS / width);
    float *values = memory_new((size_t)(at_once * width), sizeof *values);
    bool ok = true;
    for (int64_t first = 0; ok && first < parameter->shape[0]; first += at_once) {
        Span rows = {first, min_i64(first + at_once, parameter->shape[0])};
        ok = stored->read(stored->context, index, rows, (Span){0, width}, values, error);
        for (int64_t row = 0; ok && row < span_length(rows); row++)
            for (int64_t column = 0; column < width; column++)
                sums[column] += values[row * width + column];
    }
    free(values);
    return ok;
}

static bool fill_new_rows(const StoredWeights *stored, const ModelState *state, int64_t position,
                          Error *error) {
    Holding holding = clip(stored, state, state->holdings[position]);
    Span fresh = state->holdings[position].range;
    fresh.begin += span_length(holding.range);
    if (holding.row < 0 || span_length(fresh) == 0)
        return true;
    const Parameter *parameter = &stored->table->rows[holding.row];
    int64_t width = parameter_row_width(parameter);
    double *sums = memory_new((size_t)width, sizeof *sums);
    StateChunk chunk = {.holding = position,
                        .kind = STATE_WEIGHTS,
                        .values = memory_new(TENSOR_CHUNK_ELEMENTS, sizeof(float))};
    bool ok = sum_rows(stored, holding.row, sums, error);
    for (chunk.first = fresh.begin; ok && chunk.first < fresh.end; chunk.first += chunk.count) {
        chunk.count = min_i64(TENSOR_CHUNK_ELEMENTS, fresh.end - chunk.first);
        for (int64_t i = 0; i < chunk.count; i++)
            chunk.values[i] =
                (float)(sums[(chunk.first + i) % width] / (double)parameter->shape[0]);
        ok = state->transfer(state->context, &chunk, error);
    }
    free(chunk.values);
    free(sums);
    return ok;
}

bool growth_load(const StoredWeights *stored, const ModelState *state, Error *error) {
    assert(state->kind_count == 1);
    bool ok = load_stored_part(stored, state, error);
    for (int64_t i = 0; ok && i < state->holding_count; i++)
        ok = fill_new_rows(stored, state, i, error);
    return ok;
}

bool growth_read(const StoredWeights *stored, int64_t index, Span rows, Span columns, float *values,
                 Error *error) {
    const Parameter *parameter = &stored->table->rows[index];
    int64_t count = parameter->shape[0];
    if (rows.begin < count &&
        !stored->read(stored->context, index, (Span){rows.begin, min_i64(rows.end, count)}, columns,
                      values, error))
        return false;
    if (rows.end <= count)
        return true;
    double *sums = memory_new((size_t)parameter_row_width(parameter), sizeof *sums);
    bool ok = sum_rows(stored, index, sums, error);
    for (int64_t row = max_i64(rows.begin, count); row < rows.end; row++)
        for (int64_t i = 0; i < span_length(columns); i++)
            values[(row - rows.begin) * span_length(columns) + i] =
                (float)(sums[columns.begin + i] / (double)count);
    free(sums);
    return ok;
}
