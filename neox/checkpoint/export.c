#include "checkpoint/export.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/architecture.h"
#include "checkpoint/listing.h"
#include "config/config.h"
#include "tokenizer/tokenizer.h"

#define WEIGHTS_NAME "model.safetensors"
#define STAGING_NAME ".export.partial"

// Marks our weights files. In config.json it would live on in copies that transformers fine-tunes.
#define MARK_KEY "exported_by"

typedef struct {
    Checkpoint *checkpoint;
    DType dtype;
    const Architecture *architecture;
    Config config;
    ModelConfig held;          // the model as the architecture holds it
    ParameterTable parameters; // of `held`
    Tokenizer *tokenizer;
} Export;

static bool match_weights(const Export *export, Error *error) {
    ParameterTable trained = parameter_table_create(&export->config.model);
    bool ok = checkpoint_match(export->checkpoint, &trained, 1, error);
    parameter_table_free(&trained);
    return ok;
}

static bool prepare(Export *export, Error *error) {
    const char *folder = export->checkpoint->folder;
    const RunRecord *record = &export->checkpoint->manifest.record;
    char *manifest_path = string_format("%s/" MANIFEST_NAME, folder);
    bool has_config = config_from_json(record->config, manifest_path, &export->config, error);
    free(manifest_path);
    if (!has_config)
        return false;
    if (!export->architecture->represent(&export->config.model, &export->held, error))
        return fail_within(error, "%s cannot be exported", folder);
    if (!match_weights(export, error))
        return false;
    export->parameters = parameter_table_create(&export->held);
    export->tokenizer = tokenizer_from_json(record->tokenizer, error);
    return export->tokenizer || fail_within(error, "%s/" MANIFEST_NAME, folder);
}

static bool check_fits_float16(const char *name, const float *values, int64_t count, Error *error) {
    const float rounds_to_infinity = 65520;
    for (int64_t i = 0; i < count; i++)
        if (fabsf(values[i]) >= rounds_to_infinity)
            return fail_input(error, "%s has the value %g, too large for fp16; use bf16 or fp32",
                              name, values[i]);
    return true;
}

static bool fill_weights(void *context, size_t row, int64_t first, int64_t count, float *values,
                         Error *error) {
    Export *export = context;
    const char *name = export->parameters.rows[row].name;
    StoredTensor *tensor = manifest_find(&export->checkpoint->manifest, name);
    if (!tensor) { // a bias that only the architecture has
        memset(values, 0, (size_t)count * sizeof *values);
        return true;
    }
    return checkpoint_read(export->checkpoint, tensor, first, count, values, error) &&
           (export->dtype != DTYPE_F16 || check_fits_float16(name, values, count, error));
}

static bool write_weights(Export *export, const char *folder, Error *error) {
    size_t count = (size_t) export->parameters.count;
    NamedShape *tensors = memory_new(count, sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        const Parameter *parameter = &export->parameters.rows[i];
        tensors[i].name = architecture_tensor_name(export->architecture, parameter);
        tensors[i].shape = shape_of_parameter(parameter);
    }
    json_t *metadata = json_pack("{ss ss}", "format", "pt", MARK_KEY, "neox");
    TensorSource source = {tensors, count, export->dtype, metadata, fill_weights, export};
    char *path = string_format("%s/" WEIGHTS_NAME, folder);
    bool ok = safetensors_write(path, &source, error);
    free(path);
    json_decref(metadata);
    for (size_t i = 0; i < count; i++)
        free((char *)tensors[i].name);
    free(tensors);
    return ok;
}

static bool write_config(const Export *export, const char *folder, Error *error) {
    const Architecture *architecture = export->architecture;
    int eod = tokenizer_eod(export->tokenizer);
    json_t *json = json_pack("{s[s] ss ss si si}", "architectures", architecture->class_name,
                             "model_type", architecture->model_type, "torch_dtype",
                             dtype_name(export->dtype), "bos_token_id", eod, "eos_token_id", eod);
    json_object_update_new(json, architecture->describe(&export->held));
    char *dump = json_dumps(json, JSON_INDENT(2)), *text = string_format("%s\n", dump);
    char *path = string_format("%s/config.json", folder);
    bool ok = file_replace(path, text, strlen(text), error);
    free(path);
    free(text);
    free(dump);
    json_decref(json);
    return ok;
}

static bool is_earlier_export(const char *folder) {
    char *path = string_format("%s/" WEIGHTS_NAME, folder);
    SafetensorsFile file;
    Error ignored;
    bool ours = safetensors_open(&file, path, &ignored) && safetensors_metadata(&file, MARK_KEY);
    safetensors_close(&file);
    free(path);
    return ours;
}

static bool check_destination(const char *folder, Error *error) {
    if (!*folder)
        return fail_input(error, "the name of the folder to export to is empty");
    if (!path_exists(folder) || is_earlier_export(folder))
        return true;
    Listing listing;
    if (!listing_read(&listing, folder, ERROR_INPUT, error))
        return false;
    bool empty = true;
    for (int i = 0; i < listing.count; i++)
        empty &= strcmp(listing.entries[i]->d_name, STAGING_NAME) == 0;
    listing_free(&listing);
    return empty || fail_input(error,
                               "%s is not empty, and is not an earlier export; "
                               "give a new folder",
                               folder);
}

static bool move_file(const char *name, const char *from, const char *to, Error *error) {
    char *source = string_format("%s/%s", from, name);
    char *destination = string_format("%s/%s", to, name);
    bool ok = path_publish(source, destination, error);
    free(source);
    free(destination);
    return ok;
}

// The weights go first: they mark the folder as ours, should this be interrupted and run again.
static bool move_files(const char *from, const char *to, Error *error) {
    Listing listing;
    if (!move_file(WEIGHTS_NAME, from, to, error) ||
        !listing_read(&listing, from, ERROR_RUN, error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < listing.count; i++)
        ok = move_file(listing.entries[i]->d_name, from, to, error);
    listing_free(&listing);
    return ok;
}

static bool write_folder(Export *export, const char *folder, Error *error) {
    bool existed = path_exists(folder);
    char *staging = string_format("%s/" STAGING_NAME, folder);
    bool ok = folder_remove(staging, error) && folder_create(staging, error) &&
              write_weights(export, staging, error) && write_config(export, staging, error) &&
              tokenizer_export(export->tokenizer, staging, error) &&
              move_files(staging, folder, error);
    Error ignored; // the next export clears what this cannot
    folder_remove(staging, &ignored);
    if (!ok && !existed)
        rmdir(folder);
    free(staging);
    return ok;
}

bool checkpoint_export(Checkpoint *checkpoint, const char *folder, DType dtype, Error *error) {
    Export export = {checkpoint, dtype, &gpt_neox_architecture};
    bool ok = check_destination(folder, error) && prepare(&export, error) &&
              write_folder(&export, folder, error);
    tokenizer_free(export.tokenizer);
    parameter_table_free(&export.parameters);
    config_free(&export.config);
    return ok;
}
