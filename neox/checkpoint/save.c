// Each rank writes its holdings into files of its own, and tells rank 0 their checksums; rank 0
// writes the manifest and publishes the folder.
#include "checkpoint/save.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/save_folder.h"
#include "comm/job.h"

static_assert((int)TENSOR_CHUNK_ELEMENTS == (int)BLOCK_ELEMENTS, "each chunk gets one checksum");

enum {
    WEIGHTS_FILE,
    OPTIMIZER_FILE,
    FILES_PER_RANK
};

static int file_of(StateKind kind) {
    return kind == STATE_WEIGHTS ? WEIGHTS_FILE : OPTIMIZER_FILE;
}

static char *file_name(int file, int rank) {
    const char *stem = file == WEIGHTS_FILE ? "weights" : "optimizer";
    return job()->size == 1 ? string_format("%s.safetensors", stem)
                            : string_format("%s-%05d.safetensors", stem, rank);
}

// What a rank tells of each piece that it has written. The checksums of its blocks follow.
typedef struct {
    Holding holding;
    int64_t kind, rank;
} Receipt;

typedef struct {
    const ModelState *state;
    StateKind first_kind;
    Text *receipts;
} FileContents;

static bool all_finite(const float *values, int64_t count) {
    int finite = 1;
#pragma omp simd reduction(& : finite)
    for (int64_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

static bool fill_chunk(void *context, size_t tensor, int64_t first, int64_t count, float *values,
                       Error *error) {
    const FileContents *contents = context;
    const ModelState *state = contents->state;
    int64_t per_kind = state_holding_count(state, contents->first_kind);
    int64_t index = (int64_t)tensor % per_kind;
    Receipt receipt = {state->holdings[index], contents->first_kind + (int64_t)tensor / per_kind,
                       job()->rank};
    StateChunk chunk = {.holding = index,
                        .kind = (StateKind)receipt.kind,
                        .first = receipt.holding.range.begin + first,
                        .count = count,
                        .values = values};
    if (!state->transfer(state->context, &chunk, error))
        return false;
    if (chunk.kind == STATE_WEIGHTS && !all_finite(values, count))
        return fail_run(error, "%s is no longer finite, so it is not worth saving",
                        state->parameters->rows[receipt.holding.row].name);
    if (first == 0)
        text_append(contents->receipts, &receipt, sizeof receipt);
    uint64_t checksum = XXH64(values, (size_t)count * sizeof *values, 0);
    text_append(contents->receipts, &checksum, sizeof checksum);
    return true;
}

static NamedShape describe_piece(const ModelState *state, Holding holding, StateKind kind) {
    const Parameter *parameter = &state->parameters->rows[holding.row];
    bool is_whole = span_length(holding.range) == parameter_elements(parameter);
    return (NamedShape){checkpoint_tensor_name(parameter->name, kind),
                        is_whole ? shape_of_parameter(parameter)
                                 : (Shape){1, {span_length(holding.range)}}};
}

static bool write_file(const char *folder, int file, const ModelState *state, Text *receipts,
                       Error *error) {
    FileContents contents = {state, file == WEIGHTS_FILE ? STATE_WEIGHTS : STATE_FIRST_MOMENT,
                             receipts};
    NamedShape *tensors = memory_new(state->kind_count * state->holding_count, sizeof *tensors);
    size_t count = 0;
    for (int kind = 0; kind < state->kind_count; kind++)
        for (int64_t i = 0; file_of(kind) == file && i < state_holding_count(state, kind); i++)
            tensors[count++] = describe_piece(state, state->holdings[i], kind);
    TensorSource source = {.tensors = tensors,
                           .count = count,
                           .dtype = DTYPE_F32,
                           .fill = fill_chunk,
                           .context = &contents};
    char *name = file_name(file, job()->rank), *path = string_format("%s/%s", folder, name);
    bool ok = count == 0 || safetensors_write(path, &source, error);
    for (size_t i = 0; i < count; i++)
        free((char *)tensors[i].name);
    free(tensors);
    free(name);
    free(path);
    return ok;
}

// With no pieces yet. The tensors are ordered by kind, then by row.
static Manifest describe(const RunRecord *record, const ModelState *state) {
    const ParameterTable *table = state->parameters;
    Manifest manifest = {
        .record = run_record_share(record),
        .files = memory_new((size_t)job()->size * FILES_PER_RANK, sizeof(char *)),
        .tensors = memory_new((size_t)(state->kind_count * table->count), sizeof(StoredTensor)),
    };
    for (int i = 0; i < job()->size * FILES_PER_RANK; i++)
        manifest.files[manifest.file_count++] = file_name(i % FILES_PER_RANK, i / FILES_PER_RANK);
    for (int kind = 0; kind < state->kind_count; kind++)
        for (const Parameter *row = table->rows; row < table->rows + table->count; row++)
            manifest.tensors[manifest.tensor_count++] =
                (StoredTensor){checkpoint_tensor_name(row->name, kind), shape_of_parameter(row),
                               parameter_axis(row)};
    return manifest;
}

static int in_order(const void *first, const void *second) {
    const Piece *a = first, *b = second;
    int64_t gap = a->slice.begin != b->slice.begin ? a->slice.begin - b->slice.begin
                                                   : a->range.begin - b->range.begin;
    return (gap > 0) - (gap < 0);
}

static void add_pieces(Manifest *manifest, int64_t rows, const Text *receipts) {
    for (const char *next = receipts->data; next < receipts->data + receipts->length;) {
        Receipt receipt = *(const Receipt *)next;
        const uint64_t *checksums = (const uint64_t *)(next + sizeof receipt);
        StoredTensor *tensor = &manifest->tensors[receipt.kind * rows + receipt.holding.row];
        Piece piece = {.file = receipt.rank * FILES_PER_RANK + file_of(receipt.kind),
                       .key = string_format("%s", tensor->name),
                       .slice = receipt.holding.slice,
                       .range = receipt.holding.range};
        piece.blocks = memory_new(piece_block_count(&piece), sizeof(TensorBlock));
        for (int64_t i = 0; i < piece_block_count(&piece); i++)
            piece.blocks[i].checksum = *checksums++;
        tensor->pieces = memory_resize(tensor->pieces, tensor->piece_count + 1, sizeof piece);
        tensor->pieces[tensor->piece_count++] = piece;
        next = (const char *)checksums;
    }
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if (manifest->tensors[i].piece_count > 1)
            qsort(manifest->tensors[i].pieces, manifest->tensors[i].piece_count, sizeof(Piece),
                  in_order);
}

// The moments of frozen tensors, and the weights of a base, which no rank has.
static void drop_absent(Manifest *manifest) {
    size_t kept = 0;
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        if (manifest->tensors[i].piece_count > 0)
            manifest->tensors[kept++] = manifest->tensors[i];
        else
            free(manifest->tensors[i].name);
    }
    manifest->tensor_count = kept;
}

bool pending_save_open(PendingSave *pending, const char *save, const RunRecord *record,
                       const ModelState *state, Error *error) {
    *pending = (PendingSave){.save = save,
                             .record = run_record_share(record),
                             .state = state,
                             .staged = save_folder_staging_path(save, record->step)};
    return job_agree(job()->rank > 0 || save_folder_stage(save, record->step, error), error);
}

bool pending_save_write(PendingSave *pending, Error *error) {
    return write_file(pending->staged, WEIGHTS_FILE, pending->state, &pending->receipts, error) &&
           write_file(pending->staged, OPTIMIZER_FILE, pending->state, &pending->receipts, error);
}

void pending_save_collect(PendingSave *pending) {
    Text all = job_gather(pending->receipts.data, pending->receipts.length);
    text_free(&pending->receipts);
    pending->receipts = all;
}

bool pending_save_publish(PendingSave *pending, Error *error) {
    Manifest manifest = describe(&pending->record, pending->state);
    add_pieces(&manifest, pending->state->parameters->count, &pending->receipts);
    drop_absent(&manifest);
    char *path = string_format("%s/" MANIFEST_NAME, pending->staged);
    bool ok = manifest_write(&manifest, path, error) &&
              save_folder_publish(pending->save, pending->record.step, error);
    free(path);
    manifest_free(&manifest);
    return ok;
}

void pending_save_close(PendingSave *pending) {
    Error ignored; // the next save tries this again
    if (pending->staged && job()->rank == 0)
        folder_remove(pending->staged, &ignored);
    run_record_free(&pending->record);
    text_free(&pending->receipts);
    free(pending->staged);
    *pending = (PendingSave){0};
}
