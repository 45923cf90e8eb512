#include "checkpoint/convert/assembly.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

bool tensor_is_buffer(const char *name) {
    static const char *const endings[] = {".attn.bias",          ".attention.bias",
                                          ".masked_bias",        ".inv_freq",
                                          ".alibi_embed.slopes", ".attn.embed_positions"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (string_ends_with(name, endings[i]))
            return true;
    return false;
}

void assembly_create(Assembly *assembly, const ModelConfig *model, const char *folder) {
    *assembly = (Assembly){.model = *model,
                           .table = parameter_table_create(model),
                           .taken = json_object(),
                           .folder = folder};
    assembly->recipes = memory_new((size_t)assembly->table.count, sizeof *assembly->recipes);
}

void assembly_free(Assembly *assembly) {
    for (int64_t i = 0; i < assembly->table.count; i++)
        free(assembly->recipes[i].parts);
    free(assembly->recipes);
    parameter_table_free(&assembly->table);
    json_decref(assembly->taken);
    *assembly = (Assembly){0};
}

void assembly_pass_over(Assembly *assembly, const char *name) {
    json_object_set_new(assembly->taken, name, json_true());
}

const FileTensor *assembly_take(Assembly *assembly, const TensorSet *set, const char *name,
                                const Shape *shape, Error *error) {
    const FileTensor *tensor = tensor_set_find(set, name);
    assembly_pass_over(assembly, name);
    if (!tensor)
        error_set(error, ERROR_INPUT, "%s has no tensor %s, which this model needs",
                  assembly->folder, name);
    else if (!shape_equal(&tensor->shape, shape))
        error_set(error, ERROR_INPUT, "%s has %s in the shape %s, and this model needs %s",
                  tensor_set_path(set, tensor), name, shape_label(&tensor->shape).text,
                  shape_label(shape).text);
    else if (!element_type_is_real(tensor->type))
        error_set(error, ERROR_INPUT,
                  "%s has %s in %s; use a copy of the model that is not quantized",
                  tensor_set_path(set, tensor), name, tensor->type->name);
    else
        return tensor;
    return NULL;
}

bool assembly_check_all_taken(const Assembly *assembly, const TensorSet *set, Error *error) {
    for (const FileTensor *tensor = set->tensors; tensor < set->tensors + set->count; tensor++)
        if (!json_object_get(assembly->taken, tensor->name) && !tensor_is_buffer(tensor->name))
            return fail_input(error, "%s has a tensor %s, which this model has no place for",
                              tensor_set_path(set, tensor), tensor->name);
    return true;
}

void assembly_add(Assembly *assembly, const Parameter *parameter, Part part) {
    Recipe *recipe = &assembly->recipes[parameter - assembly->table.rows];
    recipe->parts = memory_resize(recipe->parts, recipe->count + 1, sizeof part);
    recipe->parts[recipe->count++] = part;
}

void assembly_add_rows(Assembly *assembly, const Parameter *parameter, Part part, int64_t shard,
                       int64_t shards) {
    bool is_stacked = part.order.set == ROWS_STACKED;
    RowSet last = is_stacked ? ROWS_VALUE : part.order.set;
    part.columns = (Span){0, parameter_row_width(parameter)};
    for (part.order.set = is_stacked ? ROWS_QUERY : last; part.order.set <= last;
         part.order.set++) {
        part.rows =
            span_share(rows_count(&assembly->model, parameter, part.order.set), shard, shards);
        assembly_add(assembly, parameter, part);
        part.first_row += span_length(part.rows);
    }
}

// The part's row for one of the parameter's, or -1.
static int64_t source_row(const ModelConfig *model, const Part *part, int64_t row) {
    int64_t index = rows_to_theirs(model, part->order, row);
    if (index < part->rows.begin || index >= part->rows.end)
        return -1;
    index -= part->rows.begin;
    return part->first_row +
           (part->run ? index / part->run * part->period + index % part->run : index);
}

// The rows wanted of a part lie close together in it, so they are read at once and then dealt out.
static bool read_part(const ModelConfig *model, const Recipe *recipe, const Part *part, Span rows,
                      Span columns, float *values, Error *error) {
    Span source = {INT64_MAX, 0}, shared = span_overlap(columns, part->columns);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int64_t at = source_row(model, part, row);
        if (at >= 0)
            source = (Span){min_i64(source.begin, at), max_i64(source.end, at + 1)};
    }
    int64_t width = span_length(shared);
    if (source.end == 0 || width == 0)
        return true;
    Span source_columns = {shared.begin - part->columns.begin, shared.end - part->columns.begin};
    if (recipe->count == 1)
        return tensor_set_read(part->set, &part->tensor, source, source_columns, values, error);

    float *read = memory_resize(NULL, (size_t)(span_length(source) * width), sizeof *read);
    bool ok = tensor_set_read(part->set, &part->tensor, source, source_columns, read, error);
    for (int64_t row = rows.begin; ok && row < rows.end; row++) {
        int64_t at = source_row(model, part, row);
        if (at < 0)
            continue;
        const float *from = read + (at - source.begin) * width;
        float *to =
            values + (row - rows.begin) * span_length(columns) + shared.begin - columns.begin;
        if (recipe->adds && part != recipe->parts)
            for (int64_t i = 0; i < width; i++)
                to[i] += from[i];
        else
            memcpy(to, from, (size_t)width * sizeof *to);
    }
    free(read);
    return ok;
}

bool assembly_read(const Assembly *assembly, int64_t index, Span rows, Span columns, float *values,
                   Error *error) {
    const Recipe *recipe = &assembly->recipes[index];
    for (size_t i = 0; i < recipe->count; i++)
        if (!read_part(&assembly->model, recipe, &recipe->parts[i], rows, columns, values, error))
            return false;
    for (int64_t i = 0; recipe->adds && i < span_length(rows) * span_length(columns); i++)
        values[i] /= recipe->divisor;
    return true;
}
