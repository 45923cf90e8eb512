// The writing half of checkpoint.h. One process writes every tensor as a single piece.
#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/save_folder.h"

static_assert((int)TENSOR_CHUNK_ELEMENTS == (int)BLOCK_ELEMENTS, "each chunk gets one checksum");

enum {
    WEIGHTS_FILE,
    OPTIMIZER_FILE
};

static const char *const file_names[] = {"weights.safetensors", "optimizer.safetensors"};

static StoredTensor describe_tensor(const Parameter *parameter, StateKind kind) {
    StoredTensor tensor = {
        .name = checkpoint_tensor_name(parameter->name, kind),
        .shape = shape_of_parameter(parameter),
        .pieces = memory_new(1, sizeof(Piece)),
        .piece_count = 1,
    };
    *tensor.pieces = (Piece){
        .file = kind == STATE_WEIGHTS ? WEIGHTS_FILE : OPTIMIZER_FILE,
        .key = string_format("%s", tensor.name),
        .slice = {0, tensor.shape.sizes[0]},
        .range = {0, shape_elements(&tensor.shape)},
    };
    tensor.pieces->blocks = memory_new((size_t)piece_block_count(tensor.pieces), sizeof(Block));
    return tensor;
}

// The whole manifest but its checksums. The tensors are ordered by kind, then by row.
static Manifest describe(const RunRecord *record, const ModelState *state) {
    const ParameterTable *table = state->parameters;
    Manifest manifest = {
        .record = {record->step, json_incref(record->config), json_incref(record->tokenizer),
                   json_incref(record->trainer)},
        .files = memory_new(COUNT_OF(file_names), sizeof(char *)),
        .file_count = state->kind_count > 1 ? 2 : 1,
        .tensors = memory_new((size_t)(state->kind_count * table->count), sizeof(StoredTensor)),
    };
    for (size_t i = 0; i < manifest.file_count; i++)
        manifest.files[i] = string_format("%s", file_names[i]);
    for (int kind = 0; kind < state->kind_count; kind++)
        for (int64_t row = 0; row < table->count; row++)
            manifest.tensors[manifest.tensor_count++] = describe_tensor(&table->rows[row], kind);
    return manifest;
}

typedef struct {
    const ModelState *state;
    Manifest *manifest;
    size_t first_tensor; // the manifest's index of the file's first
} FileContents;

static bool fill_chunk(void *context, size_t tensor, int64_t first, int64_t count, float *values,
                       Error *error) {
    const FileContents *contents = context;
    const ModelState *state = contents->state;
    int64_t index = (int64_t)(contents->first_tensor + tensor), rows = state->parameters->count;
    StateChunk chunk = {index % rows, (StateKind)(index / rows), first, count, values};
    if (!state->transfer(state->context, &chunk, error))
        return false;
    Block *blocks = contents->manifest->tensors[index].pieces->blocks;
    blocks[first / BLOCK_ELEMENTS].checksum = XXH64(values, (size_t)count * sizeof *values, 0);
    return true;
}

static bool write_file(Manifest *manifest, size_t file, const ModelState *state, const char *folder,
                       Error *error) {
    size_t rows = (size_t)state->parameters->count;
    FileContents contents = {state, manifest, file == WEIGHTS_FILE ? 0 : rows};
    size_t count = file == WEIGHTS_FILE ? rows : manifest->tensor_count - rows;
    NamedShape *tensors = memory_new(count, sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        const StoredTensor *tensor = &manifest->tensors[contents.first_tensor + i];
        tensors[i] = (NamedShape){tensor->pieces->key, tensor->shape};
    }
    TensorSource source = {tensors, count, DTYPE_F32, .fill = fill_chunk, .context = &contents};
    char *path = string_format("%s/%s", folder, manifest->files[file]);
    bool ok = safetensors_write(path, &source, error);
    free(path);
    free(tensors);
    return ok;
}

static bool write_folder(const char *folder, const RunRecord *record, const ModelState *state,
                         Error *error) {
    Manifest manifest = describe(record, state);
    bool ok = true;
    for (size_t file = 0; ok && file < manifest.file_count; file++)
        ok = write_file(&manifest, file, state, folder, error);
    char *path = string_format("%s/" MANIFEST_NAME, folder);
    ok = ok && manifest_write(&manifest, path, error);
    free(path);
    manifest_free(&manifest);
    return ok;
}

bool checkpoint_save(const char *save, const RunRecord *record, const ModelState *state,
                     Error *error) {
    char *staged = save_folder_stage(save, record->step, error);
    if (!staged)
        return false;
    bool ok = write_folder(staged, record, state, error) &&
              save_folder_publish(save, record->step, error);
    if (!ok) {
        Error ignored; // the first error is the one to report, and the next save tries this again
        folder_remove(staged, &ignored);
    }
    free(staged);
    return ok;
}
