#include "checkpoint/convert/import.h"

#include <assert.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/convert/gpt_neox_model.h"
#include "checkpoint/convert/hugging_face.h"

bool import_open(Import *import, const char *name, const Location *location, Config *config,
                 Error *error) {
    const char *path = location->path;
    *import = (Import){string_format("%s", name),
                       path_is_folder(path) ? string_format("%s", path) : path_parent(path)};
    if (location->format == FORMAT_GPT_NEOX) {
        bool ok = location_read_shards(location, &import->shards, error) &&
                  gpt_neox_read_config(import->folder, &import->shards, config, error);
        import->qkv_layout = config->checkpoint.gpt_neox_qkv_layout;
        return ok;
    }
    import->is_peft = location->format == FORMAT_PEFT;
    if (import->is_peft)
        return location_read_shards(location, &import->shards, error);
    import->architecture = hugging_face_read_config(import->folder, config, error);
    return import->architecture && location_read_shards(location, &import->shards, error);
}

void import_close(Import *import) {
    assembly_free(&import->assembly);
    shards_free_sets(&import->shards);
    free(import->folder);
    free(import->name);
    *import = (Import){0};
}

bool import_assemble(Import *import, const Config *config, Error *error) {
    Assembly *assembly = &import->assembly;
    assembly_free(assembly);
    assembly_create(assembly, &config->model, import->folder);
    QkvLayout layout = config->checkpoint.gpt_neox_qkv_layout;
    return import->architecture
               ? hugging_face_assemble(assembly, import->architecture, import->shards.sets, error)
               : gpt_neox_assemble(assembly, &import->shards, layout ? layout : import->qkv_layout,
                                   error);
}

// A chunk may begin and end inside a row, so whole rows of the slice are read around it.
static bool load_holding(const Import *import, const ModelState *state, int64_t index,
                         Error *error) {
    Holding holding = state->holdings[index];
    const Parameter *parameter = &state->parameters->rows[holding.row];
    bool by_columns = parameter_axis(parameter) == 1;
    Span columns = by_columns ? holding.slice : (Span){0, parameter_row_width(parameter)};
    int64_t width = span_length(columns), top = by_columns ? 0 : holding.slice.begin;
    int64_t max_count = min_i64(TENSOR_CHUNK_ELEMENTS, span_length(holding.range));
    float *values = memory_resize(NULL, (size_t)(max_count + 2 * width), sizeof *values);
    StateChunk chunk = {index, STATE_WEIGHTS, holding.range.begin};
    bool ok = true;
    for (; ok && chunk.first < holding.range.end; chunk.first += chunk.count) {
        chunk.count = min_i64(max_count, holding.range.end - chunk.first);
        chunk.values = values + chunk.first % width;
        Span rows = {top + chunk.first / width, top + divide_up(chunk.first + chunk.count, width)};
        ok = assembly_read(&import->assembly, holding.row, rows, columns, values, error) &&
             state->transfer(state->context, &chunk, error);
    }
    free(values);
    return ok;
}

bool import_load(const Import *import, const ModelState *state, Error *error) {
    assert(state->kind_count == 1 && state->parameters->count == import->assembly.table.count);
    for (int64_t i = 0; i < state->holding_count; i++)
        if (!load_holding(import, state, i, error))
            return false;
    return true;
}
