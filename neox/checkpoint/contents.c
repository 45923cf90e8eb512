#include "checkpoint/contents.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/adapters/base.h"
#include "checkpoint/convert/assembly.h"

// The tensors are listed even if the config cannot be read.
static void count_frozen(Contents *contents) {
    const json_t *keys = contents->checkpoint.manifest.record.config;
    bool freezes = json_array_size(json_object_get(keys, "freeze")) > 0 ||
                   json_integer_value(json_object_get(json_object_get(keys, "lora"), "r")) > 0;
    Config config;
    Error ignored;
    if (!freezes || !config_from_json(keys, contents->location.path, &config, &ignored))
        return;
    ParameterTable table = parameter_table_create(&config.model);
    contents->trainable = table.trainable_elements;
    contents->frozen = table.elements - table.trainable_elements;
    parameter_table_free(&table);
    config_free(&config);
}

static void list_ours(Contents *contents) {
    const Manifest *manifest = &contents->checkpoint.manifest;
    count_frozen(contents);
    contents->base = base_locate(&contents->checkpoint);
    contents->step = manifest->record.step;
    contents->count = manifest->tensor_count;
    contents->tensors = memory_new(contents->count, sizeof *contents->tensors);
    for (size_t i = 0; i < contents->count; i++) {
        const StoredTensor *tensor = &manifest->tensors[i];
        contents->tensors[i] = (Content){
            .name = tensor->name,
            .type = element_type_find("float32"),
            .shape = tensor->shape,
            .kind = checkpoint_is_optimizer_state(tensor) ? CONTENT_OPTIMIZER : CONTENT_WEIGHTS};
    }
}

static ContentKind kind_of(const FileTensor *tensor, json_t *places) {
    char *place = string_format("%zu %lld %s", tensor->file, (long long)tensor->offset,
                                shape_label(&tensor->shape).text);
    bool is_alias = json_object_get(places, place);
    json_object_set_new(places, place, json_true());
    free(place);
    if (string_starts_with(tensor->name, "optimizer"))
        return CONTENT_OPTIMIZER;
    return is_alias || tensor_is_buffer(tensor->name) ? CONTENT_OTHER : CONTENT_WEIGHTS;
}

static void list_foreign(Contents *contents) {
    const TensorSet *set = contents->shards.sets;
    contents->step = save_folder_step(contents->location.path);
    contents->count = set->count;
    contents->tensors = memory_new(contents->count, sizeof *contents->tensors);
    json_t *places = json_object();
    for (size_t i = 0; i < contents->count; i++) {
        const FileTensor *tensor = &set->tensors[i];
        contents->tensors[i] = (Content){.name = tensor->name,
                                         .type = tensor->type,
                                         .shape = gpt_neox_whole_shape(&contents->shards, tensor),
                                         .kind = kind_of(tensor, places)};
    }
    json_decref(places);
}

Resolution contents_open(Contents *contents, const char *name, Error *error) {
    *contents = (Contents){0};
    const Location *location = &contents->location;
    Resolution found = location_resolve(&contents->location, name, STEP_LATEST, true, error);
    if (found != RESOLVED_FOUND)
        return found;
    location_report(location);
    bool is_ours = location->format == FORMAT_OURS;
    if (is_ours ? !checkpoint_open(&contents->checkpoint, location->path, error)
                : !location_read_shards(location, &contents->shards, error))
        return RESOLVED_FAILED;
    (is_ours ? list_ours : list_foreign)(contents);
    return RESOLVED_FOUND;
}

void contents_close(Contents *contents) {
    checkpoint_close(&contents->checkpoint);
    shards_free_sets(&contents->shards);
    free(contents->base);
    free(contents->tensors);
    free(contents->location.path);
    *contents = (Contents){0};
}

const Content *contents_find(const Contents *contents, const char *name) {
    const json_t *position = json_object_get(contents->location.format == FORMAT_OURS
                                                 ? contents->checkpoint.manifest.positions
                                                 : contents->shards.sets->positions,
                                             name);
    return position ? &contents->tensors[json_integer_value(position)] : NULL;
}

bool contents_read(Contents *contents, const Content *tensor, int64_t first, int64_t count,
                   void *elements, Error *error) {
    ptrdiff_t index = tensor - contents->tensors;
    Checkpoint *checkpoint = &contents->checkpoint;
    TensorSet *set = contents->shards.sets;
    if (contents->location.format == FORMAT_OURS)
        return checkpoint_read(checkpoint, &checkpoint->manifest.tensors[index], first, count,
                               elements, error);
    if (contents->shards.count > 1)
        return fail_input(error,
                          "%s is in tensor-parallel shards; merge them with `neox export` first",
                          contents->location.path);
    return tensor_set_read_stored(set, &set->tensors[index], first, count, elements, error);
}
