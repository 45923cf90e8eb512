#include "checkpoint/convert/hugging_face.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/streams/text_stream.h"
#include "checkpoint/formats/tensor_file.h"

#define OUTPUT_NAME "lm_head.weight"

enum {
    JSON_SIZE_LIMIT = 64 << 20
};

const char *const hugging_face_weights_names[] = {"model.safetensors",
                                                  "model.safetensors.index.json",
                                                  "pytorch_model.bin",
                                                  "pytorch_model.bin.index.json",
                                                  "pytorch_model.pt",
                                                  "model.pt",
                                                  NULL};

const char *const hugging_face_adapter_names[] = {PEFT_WEIGHTS_NAME, "adapter_model.bin", NULL};

// The caller frees the path; NULL if there is none.
static char *find_file(const char *folder, const char *const *names) {
    for (const char *const *name = names; *name; name++)
        if (folder_has(folder, *name))
            return string_format("%s/%s", folder, *name);
    return NULL;
}

static bool has_file(const char *folder, const char *const *names) {
    char *path = find_file(folder, names);
    bool found = path != NULL;
    free(path);
    return found;
}

bool hugging_face_has_weights(const char *folder) {
    return has_file(folder, hugging_face_weights_names);
}

bool hugging_face_is_adapter(const char *folder) {
    return folder_has(folder, PEFT_CONFIG_NAME) && has_file(folder, hugging_face_adapter_names) &&
           !hugging_face_has_weights(folder);
}

bool hugging_face_has_tokenizer(const char *folder) {
    return folder_has(folder, "tokenizer.json") || folder_has(folder, "tokenizer.model") ||
           (folder_has(folder, "vocab.json") && folder_has(folder, "merges.txt"));
}

json_t *hugging_face_read_object(const char *path, Error *error) {
    Text text = {0};
    json_t *json = NULL;
    if (require_regular_file(path, error) &&
        text_stream_read_file(path, JSON_SIZE_LIMIT, &text, error)) {
        json_error_t problem;
        json = json_loadb(text.length ? text.data : "", text.length, 0, &problem);
        if (!json)
            error_set(error, ERROR_INPUT, "%s:%d: this is not JSON: %s", path, problem.line,
                      problem.text);
        else if (!json_is_object(json))
            error_set(error, ERROR_INPUT, "%s is not a JSON object", path);
    }
    text_free(&text);
    if (json_is_object(json))
        return json;
    json_decref(json);
    return NULL;
}

static bool is_file_name(const char *name) {
    for (const char *letter = name; letter && *letter; letter++)
        if (*letter == '/' || iscntrl((unsigned char)*letter))
            return false;
    return name && *name;
}

json_t *hugging_face_read_index(const char *path, Error *error) {
    json_t *index = hugging_face_read_object(path, error),
           *map = json_object_get(index, "weight_map"), *file;
    json_t *paths = json_object();
    bool ok = index && (json_object_size(map) || fail_input(error, "%s has no weight_map", path));
    const char *tensor, *slash = strrchr(path, '/');
    json_object_foreach(map, tensor, file) {
        ok = ok && (is_file_name(json_string_value(file)) ||
                    fail_input(error, "%s: its weight_map may name only files beside it", path));
        if (!ok)
            break;
        char *beside = string_format("%.*s%s", slash ? (int)(slash + 1 - path) : 0, path,
                                     json_string_value(file));
        json_object_set_new_nocheck(paths, beside, json_true());
        free(beside);
    }
    json_decref(index);
    if (!ok)
        json_decref(paths);
    return ok ? paths : NULL;
}

bool hugging_face_is_complete(const char *folder) {
    char *weights = find_file(folder, hugging_face_weights_names);
    bool complete = weights && folder_has(folder, "config.json");
    Error ignored; // opening the model reports it
    json_t *paths = complete && string_ends_with(weights, ".json")
                        ? hugging_face_read_index(weights, &ignored)
                        : NULL;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at))
        complete = complete && path_exists(json_object_iter_key(at));
    json_decref(paths);
    free(weights);
    return complete;
}

bool hugging_face_add_weights(TensorSet *set, const char *path, Error *error) {
    char *found = find_file(path, hugging_face_is_adapter(path) ? hugging_face_adapter_names
                                                                : hugging_face_weights_names);
    path = found ? found : path;
    bool is_index = string_ends_with(path, ".index.json");
    json_t *paths = is_index ? hugging_face_read_index(path, error) : NULL;
    bool ok = is_index ? paths != NULL : tensor_file_read(set, path, error);
    for (void *at = json_object_iter(paths); ok && at; at = json_object_iter_next(paths, at))
        ok = tensor_file_read(set, json_object_iter_key(at), error);
    ok = ok && (set->count || fail_input(error, "%s holds no tensors", path));
    json_decref(paths);
    free(found);
    return ok;
}

const Architecture *hugging_face_read_config(const char *folder, Config *config, Error *error) {
    if (!folder_has(folder, "config.json")) {
        error_set(error, ERROR_INPUT,
                  "%s has no config.json to say what its weights are; put the model's there",
                  folder);
        return NULL;
    }
    char *path = string_format("%s/config.json", folder);
    json_t *json = hugging_face_read_object(path, error);
    const Architecture *architecture = json ? architecture_read(json, path, config, error) : NULL;
    json_decref(json);
    free(path);
    return architecture;
}

static bool has_prefix(const TensorSet *set, const char *prefix) {
    for (size_t i = 0; i < set->count; i++)
        if (string_starts_with(set->tensors[i].name, prefix))
            return true;
    return false;
}

// transformers 5 calls every output layer by one name. Of tied weights, either may be the one
// saved.
static const char *name_in_file(const TensorSet *set, const Parameter *parameter,
                                const char *name) {
    bool is_output =
        parameter->is_vocabulary && (parameter->layer > 0 || parameter->tie == TIED_TO_HEAD);
    return is_output && !tensor_set_find(set, name) && tensor_set_find(set, OUTPUT_NAME)
               ? OUTPUT_NAME
               : name;
}

// A file may hold a tied output layer as a copy. Training leaves no row of an untied one the same,
// so the first tells which it is.
static bool take_tied_copy(Assembly *assembly, TensorSet *set, const char *name, Error *error) {
    if (!tensor_set_find(set, name))
        return true;
    Shape shape = shape_of_parameter(&assembly->table.rows[0]);
    const FileTensor *copy = assembly_take(assembly, set, name, &shape, error);
    Span row = {0, 1}, columns = {0, shape.sizes[1]};
    size_t size = (size_t)columns.end * sizeof(float);
    float *theirs = memory_new(size, 2), *ours = theirs + columns.end;
    bool ok = copy && tensor_set_read(set, copy, row, columns, theirs, error) &&
              assembly_read(assembly, 0, row, columns, ours, error) &&
              (memcmp(theirs, ours, size) == 0 ||
               fail_input(error,
                          "%s has a tensor %s that is not the embedding; set tie_word_embeddings "
                          "to false in config.json",
                          tensor_set_path(set, copy), name));
    free(theirs);
    return ok;
}

// Where a multimodal model keeps its language model has changed from version to version, so the
// embedding's name decides. The caller frees it.
static char *prefix_as_saved(const Architecture *architecture, const TensorSet *set) {
    static const char embedding[] = "embed_tokens.weight";
    for (size_t i = 0; architecture->is_multimodal && i < set->count; i++) {
        const char *name = set->tensors[i].name;
        if (string_ends_with(name, embedding))
            return string_format("%.*s", (int)(strlen(name) - strlen(embedding)), name);
    }
    bool is_kept = !architecture->is_multimodal && has_prefix(set, architecture->prefix);
    return string_format("%s", is_kept ? architecture->prefix : "");
}

static void pass_over_vision(Assembly *assembly, const TensorSet *set) {
    for (const FileTensor *tensor = set->tensors; tensor < set->tensors + set->count; tensor++)
        if (strstr(tensor->name, "vision_tower.") || strstr(tensor->name, "multi_modal_projector."))
            assembly_pass_over(assembly, tensor->name);
}

static FileTensor with_our_axes(const FileTensor *tensor, const ClassTensor *wanted) {
    switch (wanted->form) {
    case FORM_TRANSPOSED:
        return file_tensor_transposed(tensor);
    case FORM_DEPTHWISE:
        return file_tensor_at(tensor, 1, 0);
    case FORM_STACKED:
        return file_tensor_at(tensor, 0, wanted->expert);
    default:
        return *tensor;
    }
}

static bool take_parameters(Assembly *assembly, const Architecture *architecture, TensorSet *set,
                            Error *error) {
    const ParameterTable *table = &assembly->table;
    ClassTensor wanted[MAX_CLASS_TENSORS];
    for (const Parameter *parameter = table->rows; parameter < table->rows + table->count;
         parameter++) {
        int count = architecture_tensors(architecture, &assembly->model, parameter, wanted);
        for (int i = 0; i < count; i++) {
            const char *name = name_in_file(set, parameter, wanted[i].name);
            const FileTensor *tensor = assembly_take(assembly, set, name, &wanted[i].shape, error);
            if (!tensor)
                return false;
            Part part = {.set = set,
                         .tensor = with_our_axes(tensor, &wanted[i]),
                         .first_row = class_tensor_first_row(&wanted[i]),
                         .order = wanted[i].order};
            assembly_add_rows(assembly, parameter, part, 0, 1);
        }
    }
    return true;
}

bool hugging_face_assemble(Assembly *assembly, const Architecture *architecture, TensorSet *set,
                           Error *error) {
    char *prefix = prefix_as_saved(architecture, set);
    Architecture as_saved = *architecture;
    as_saved.prefix = prefix;
    if (tensor_set_find_part(set, ".experts.gate_up_proj"))
        as_saved.expert_layout = EXPERTS_FUSED;
    bool ok = take_parameters(assembly, &as_saved, set, error);
    free(prefix);
    if (architecture->is_multimodal)
        pass_over_vision(assembly, set);
    return ok &&
           (assembly->model.no_weight_tying ||
            (take_tied_copy(assembly, set, OUTPUT_NAME, error) &&
             take_tied_copy(assembly, set, "embed_out.weight", error))) &&
           assembly_check_all_taken(assembly, set, error);
}
