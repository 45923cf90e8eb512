#include "checkpoint/manifest.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/json_walk.h"

// A manifest opens with the checksum of all the bytes that follow that checksum's digits.
#define OPENING "{\n \"checksum\": \""

enum {
    CHECKSUM_DIGITS = 16,
    DIGITS_OFFSET = sizeof OPENING - 1,
    BODY_OFFSET = DIGITS_OFFSET + CHECKSUM_DIGITS,
    NAME_LIMIT = 255,
};

static Label checksum_label(uint64_t checksum) {
    Label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, checksum);
    return label;
}

static Label body_checksum(const Text *text) {
    return checksum_label(XXH64(text->data + BODY_OFFSET, text->length - BODY_OFFSET, 0));
}

RunRecord run_record_share(const RunRecord *record) {
    return (RunRecord){.step = record->step,
                       .config = json_incref(record->config),
                       .tokenizer = json_incref(record->tokenizer),
                       .trainer = json_incref(record->trainer),
                       .base = json_incref(record->base)};
}

void run_record_free(RunRecord *record) {
    json_decref(record->config);
    json_decref(record->tokenizer);
    json_decref(record->trainer);
    json_decref(record->base);
}

int64_t piece_block_count(const Piece *piece) {
    return divide_up(span_length(piece->range), BLOCK_ELEMENTS);
}

static json_t *piece_to_json(const Manifest *manifest, const Piece *piece) {
    json_t *checksums = json_array();
    for (int64_t i = 0; i < piece_block_count(piece); i++)
        json_array_append_new(checksums,
                              json_string(checksum_label(piece->blocks[i].checksum).text));
    return json_pack("{ss ss so so so}", "file", manifest->files[piece->file], "key", piece->key,
                     "slice", span_to_json(piece->slice), "range", span_to_json(piece->range),
                     "checksums", checksums);
}

static json_t *tensor_to_json(const Manifest *manifest, const StoredTensor *tensor) {
    json_t *pieces = json_array();
    for (size_t i = 0; i < tensor->piece_count; i++)
        json_array_append_new(pieces, piece_to_json(manifest, &tensor->pieces[i]));
    return json_pack("{so si so}", "shape", shape_to_json(&tensor->shape), "axis", tensor->axis,
                     "pieces", pieces);
}

static int append_to_text(const char *bytes, size_t length, void *text) {
    text_append(text, bytes, length);
    return 0;
}

// Takes the reference.
static bool append_json(Text *text, json_t *json, size_t flags) {
    bool ok = json_dump_callback(json, append_to_text, text, flags) == 0;
    json_decref(json);
    return ok;
}

// The tensors come last, a line each and one at a time: experts make them very many. Their names
// are plain, and so need no escapes.
static bool manifest_to_text(const Manifest *manifest, Text *text) {
    const RunRecord *record = &manifest->record;
    json_t *run =
        json_pack("{ss si sI sO* sO sO sO?}", "checksum", checksum_label(0).text, "format_version",
                  record->base ? MANIFEST_FORMAT_VERSION : 1, "step", (json_int_t)record->step,
                  "base", record->base, "trainer", record->trainer, "config", record->config,
                  "tokenizer", record->tokenizer);
    if (!append_json(text, run, JSON_INDENT(1)))
        return false;
    text->length -= strlen("\n}");
    text_printf(text, ",\n \"tensors\": {");
    bool ok = true;
    for (size_t i = 0; ok && i < manifest->tensor_count; i++) {
        text_printf(text, "%s\n  \"%s\": ", i ? "," : "", manifest->tensors[i].name);
        ok = append_json(text, tensor_to_json(manifest, &manifest->tensors[i]), JSON_COMPACT);
    }
    text_printf(text, "\n }\n}\n");
    return ok;
}

bool manifest_write(const Manifest *manifest, const char *path, Error *error) {
    Text text = {0};
    bool ok = manifest_to_text(manifest, &text) && text.length <= MANIFEST_SIZE_LIMIT;
    if (ok) {
        memcpy(text.data + DIGITS_OFFSET, body_checksum(&text).text, CHECKSUM_DIGITS);
        ok = file_replace(path, text.data, text.length, error);
    } else {
        error_set(error, ERROR_RUN, "cannot write %s: the run does not fit in %s of JSON", path,
                  label_bytes(MANIFEST_SIZE_LIMIT).text);
    }
    text_free(&text);
    return ok;
}

// Such a name is safe to print, and as a file's name it cannot lead out of the folder.
static bool is_plain_name(const char *name) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("._-", name[length])))
        length++;
    return name[length] == '\0' && length > 0 && length <= NAME_LIMIT && name[0] != '.';
}

static const char *plain_name_at(const json_t *object, const char *key) {
    const json_t *json = json_object_get(object, key);
    const char *name = json_string_value(json);
    return name && strlen(name) == json_string_length(json) && is_plain_name(name) ? name : NULL;
}

static bool parse_checksums(const json_t *json, Piece *piece, Error *error) {
    size_t count = json_array_size(json);
    if ((int64_t)count != piece_block_count(piece))
        return fail_input(error, "a piece has %zu checksums for %" PRId64 " blocks", count,
                          piece_block_count(piece));
    piece->blocks = memory_new(count, sizeof *piece->blocks);
    for (size_t i = 0; i < count; i++) {
        const char *digits = json_string_value(json_array_get(json, i));
        piece->blocks[i].checksum = digits ? strtoull(digits, NULL, 16) : 0;
        if (!digits || strspn(digits, "0123456789abcdef") != CHECKSUM_DIGITS ||
            digits[CHECKSUM_DIGITS])
            return fail_input(error, "a checksum is not %d hexadecimal digits", CHECKSUM_DIGITS);
    }
    return true;
}

// `numbers` maps the name of each file seen so far to its index.
static size_t number_file(Manifest *manifest, json_t *numbers, const char *name) {
    if (!json_object_get(numbers, name)) {
        size_t index = manifest->file_count++;
        manifest->files = memory_resize(manifest->files, index + 1, sizeof *manifest->files);
        manifest->files[index] = string_format("%s", name);
        json_object_set_new(numbers, name, json_integer((json_int_t)index));
    }
    return (size_t)json_integer_value(json_object_get(numbers, name));
}

static bool parse_piece(Manifest *manifest, json_t *file_numbers, const json_t *json, Piece *piece,
                        Error *error) {
    const char *file = plain_name_at(json, "file"), *key = plain_name_at(json, "key");
    if (!file || !key)
        return fail_input(error, "a piece's \"%s\" is not a plain name", file ? "key" : "file");
    piece->file = number_file(manifest, file_numbers, file);
    piece->key = string_format("%s", key);
    if (!span_from_json(json_object_get(json, "slice"), &piece->slice) ||
        !span_from_json(json_object_get(json, "range"), &piece->range) ||
        piece->range.end > SHAPE_MAX_ELEMENTS)
        return fail_input(error, "a piece's \"slice\" or \"range\" is not [begin, end]");
    return parse_checksums(json_object_get(json, "checksums"), piece, error);
}

// Slices must follow one another along the axis, and ranges within each slice.
static bool pieces_cover(const StoredTensor *tensor) {
    int64_t length = tensor->shape.sizes[tensor->axis];
    Span slice = {0};
    int64_t covered = 0, slice_elements = 0;
    for (size_t i = 0; i < tensor->piece_count; i++) {
        const Piece *piece = &tensor->pieces[i];
        if (covered == slice_elements) {
            if (piece->slice.end <= slice.end || piece->slice.end > length)
                return false;
            slice = (Span){slice.end, piece->slice.end};
            slice_elements = shape_elements(&tensor->shape) / length * span_length(slice);
            covered = 0;
        }
        if (piece->slice.begin != slice.begin || piece->slice.end != slice.end ||
            piece->range.begin != covered || piece->range.end == covered)
            return false;
        covered = piece->range.end;
    }
    return covered > 0 && covered == slice_elements && slice.end == length;
}

static bool parse_tensor(Manifest *manifest, json_t *file_numbers, const json_t *json,
                         StoredTensor *tensor, Error *error) {
    if (!shape_from_json(json_object_get(json, "shape"), &tensor->shape))
        return fail_input(error, "\"shape\" is not a list of up to %d sizes, 2^48 elements in all",
                          SHAPE_MAX_DIMENSIONS);
    const json_t *axis = json_object_get(json, "axis"), *pieces = json_object_get(json, "pieces");
    if (!json_is_integer(axis) || json_integer_value(axis) < 0 ||
        json_integer_value(axis) >= tensor->shape.dimensions)
        return fail_input(error, "\"axis\" is not an axis of %s", shape_label(&tensor->shape).text);
    tensor->axis = (int)json_integer_value(axis);

    tensor->piece_count = json_array_size(pieces);
    tensor->pieces = memory_new(tensor->piece_count, sizeof *tensor->pieces);
    for (size_t i = 0; i < tensor->piece_count; i++)
        if (!parse_piece(manifest, file_numbers, json_array_get(pieces, i), &tensor->pieces[i],
                         error))
            return false;
    return pieces_cover(tensor) || fail_input(error, "its pieces do not cover %s once and in order",
                                              shape_label(&tensor->shape).text);
}

typedef struct {
    Manifest *manifest;
    json_t *members; // with an empty object in place of the tensors
    json_t *file_numbers;
    Error fault; // the first in a tensor, which matters only if the version and checksum are right
} Reading;

static bool read_tensor(void *context, FILE *stream, const char *name, Error *error) {
    Reading *reading = context;
    Manifest *manifest = reading->manifest;
    json_t *json = json_walk_value(stream, error);
    if (json && !reading->fault.kind) {
        size_t index = manifest->tensor_count++;
        manifest->tensors = array_make_space(manifest->tensors, index, sizeof(StoredTensor));
        StoredTensor *tensor = &manifest->tensors[index];
        *tensor = (StoredTensor){string_format("%s", name)};
        json_object_set_new(manifest->positions, name, json_integer((json_int_t)index));
        if (!is_plain_name(name))
            error_set(&reading->fault, ERROR_INPUT, "the name of tensor %zu is not a plain name",
                      index + 1);
        else if (!parse_tensor(manifest, reading->file_numbers, json, tensor, &reading->fault))
            error_prefix(&reading->fault, "%s", name);
    }
    bool ok = json != NULL;
    json_decref(json);
    return ok;
}

static bool read_member(void *context, FILE *stream, const char *key, Error *error) {
    Reading *reading = context;
    bool is_tensors = strcmp(key, "tensors") == 0 && json_walk_peek(stream) == '{';
    json_t *value = is_tensors ? json_object() : json_walk_value(stream, error);
    return json_object_set_new(reading->members, key, value) == 0 &&
           (!is_tensors || json_walk_object(stream, read_tensor, reading, error));
}

static bool parse_members(Manifest *manifest, const json_t *json, Error *error) {
    const json_t *step = json_object_get(json, "step");
    if (!json_is_integer(step) || json_integer_value(step) < 0)
        return fail_input(error, "\"step\" is not a whole number");
    static const char *const objects[] = {"config", "trainer", "tensors"};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        if (!json_is_object(json_object_get(json, objects[i])))
            return fail_input(error, "\"%s\" is not an object", objects[i]);
    json_t *tokenizer = json_object_get(json, "tokenizer");
    if (!json_is_object(tokenizer) && !json_is_null(tokenizer))
        return fail_input(error, "\"tokenizer\" is neither an object nor null");
    json_t *base = json_object_get(json, "base");
    if (base && !json_is_string(json_object_get(base, "checksum")))
        return fail_input(error, "\"base\" has no checksum");

    manifest->record = (RunRecord){
        .step = json_integer_value(step),
        .config = json_incref(json_object_get(json, "config")),
        .tokenizer = json_is_null(tokenizer) ? NULL : json_incref(tokenizer),
        .trainer = json_incref(json_object_get(json, "trainer")),
        .base = json_incref(base),
    };
    return true;
}

static bool checksum_matches(FILE *stream) {
    char opening[BODY_OFFSET + 1] = "", block[1 << 14];
    rewind(stream);
    if (fread(opening, 1, BODY_OFFSET, stream) < BODY_OFFSET ||
        !string_starts_with(opening, OPENING))
        return false;
    XXH64_state_t *state = XXH64_createState();
    XXH64_reset(state, 0);
    while (!feof(stream) && !ferror(stream))
        XXH64_update(state, block, fread(block, 1, sizeof block, stream));
    Label checksum = checksum_label(XXH64_digest(state));
    XXH64_freeState(state);
    return strcmp(opening + DIGITS_OFFSET, checksum.text) == 0;
}

static bool parse(Reading *reading, FILE *stream, const char *path, Error *error) {
    const json_t *json = reading->members;
    if (!json_walk_object(stream, read_member, reading, error))
        return fail_within(error, "%s is damaged", path);

    // The version is looked at first, because a later one may be checksummed in another way.
    json_int_t version = json_integer_value(json_object_get(json, "format_version"));
    bool ok;
    if (version > MANIFEST_FORMAT_VERSION)
        ok = fail_input(error,
                        "%s has format version %lld, and this neox reads up to version %d; "
                        "use a newer neox",
                        path, version, MANIFEST_FORMAT_VERSION);
    else if (version < 1)
        ok = fail_input(error, "%s is not a checkpoint's manifest: it has no format_version", path);
    else if (!checksum_matches(stream))
        ok =
            fail_input(error, "%s is damaged, or was edited: it does not match its checksum", path);
    else if (reading->fault.kind)
        ok = fail_input(error, "%s is damaged: %s", path, reading->fault.message);
    else
        ok = parse_members(reading->manifest, json, error) ||
             fail_within(error, "%s is damaged", path);
    return ok;
}

bool manifest_read(Manifest *manifest, const char *path, Error *error) {
    *manifest = (Manifest){0};
    struct stat status;
    if (!require_regular_file(path, error))
        return false;
    if (stat(path, &status) == 0 && status.st_size > MANIFEST_SIZE_LIMIT)
        return fail_input(error, "%s is damaged: it is larger than the limit of %s", path,
                          label_bytes(MANIFEST_SIZE_LIMIT).text);
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    manifest->positions = json_object();
    Reading reading = {manifest, json_object(), json_object()};
    bool ok = parse(&reading, stream, path, error);
    json_decref(reading.members);
    json_decref(reading.file_numbers);
    fclose(stream);
    if (!ok)
        manifest_free(manifest);
    return ok;
}

bool manifest_is_foreign(const char *folder) {
    char *path = string_format("%s/" MANIFEST_NAME, folder);
    char *theirs = string_format("%s/mp_rank_00_model_states.pt", folder);
    Text text = {0};
    Error ignored;
    bool read = require_regular_file(path, &ignored) &&
                file_read(path, MANIFEST_SIZE_LIMIT, &text, &ignored);
    json_t *json = read ? json_loadb(text.data, text.length, JSON_ALLOW_NUL, NULL) : NULL;
    bool is_foreign =
        path_exists(theirs) ||
        json_integer_value(json_object_get(json, "format_version")) > MANIFEST_FORMAT_VERSION;
    json_decref(json);
    text_free(&text);
    free(theirs);
    free(path);
    return is_foreign;
}

StoredTensor *manifest_find(const Manifest *manifest, const char *name) {
    const json_t *position = json_object_get(manifest->positions, name);
    return position ? &manifest->tensors[json_integer_value(position)] : NULL;
}

void manifest_free(Manifest *manifest) {
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        StoredTensor *tensor = &manifest->tensors[i];
        for (size_t j = 0; j < tensor->piece_count; j++) {
            free(tensor->pieces[j].key);
            free(tensor->pieces[j].blocks);
        }
        free(tensor->pieces);
        free(tensor->name);
    }
    for (size_t i = 0; i < manifest->file_count; i++)
        free(manifest->files[i]);
    free(manifest->tensors);
    free(manifest->files);
    json_decref(manifest->positions);
    run_record_free(&manifest->record);
    *manifest = (Manifest){0};
}
