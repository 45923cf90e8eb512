// A file is a run of TFRecords: length (8 bytes), its checksum (4), an Event, and its checksum (4).
// An Event is a protocol buffer, of which so few fields are needed that they are encoded here.
#include "report/tensorboard.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

#define NAME_PREFIX "events.out.tfevents."
#define NAME_SUFFIX ".neox"

// A field's first byte: its number in event.proto or summary.proto, and how it is encoded.
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    EVENT_SESSION_LOG = 7 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
    SESSION_STATUS = 1 << 3 | 0,
};

enum {
    STATUS_START = 1,
    HEAD_BYTES = 12,
    CHECKSUM_BYTES = 4,
    STEP_OFFSET = 10, // in an Event of ours
};

// CRC-32C, rotated and offset as TFRecord asks.
static uint32_t checksum(const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

static void put_varint(Text *out, uint64_t value) {
    for (bool more = true; more; value >>= 7) {
        more = value > 0x7F;
        text_append(out, &(uint8_t){(value & 0x7F) | more << 7}, 1);
    }
}

static void put_fixed(Text *out, int field, const void *bytes, size_t size) {
    put_varint(out, field);
    text_append(out, bytes, size);
}

static void put_counted(Text *out, int field, const void *bytes, size_t size) {
    put_varint(out, field);
    put_varint(out, size);
    text_append(out, bytes, size);
}

static void put_checked(Text *out, const void *bytes, size_t size) {
    text_append(out, bytes, size);
    text_append(out, &(uint32_t){checksum(bytes, size)}, CHECKSUM_BYTES);
}

static void write_event(Journal *events, int64_t step, int field, const void *bytes, size_t size) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    Text event = {0}, record = {0};
    put_fixed(&event, EVENT_WALL_TIME, &seconds, sizeof seconds);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_counted(&event, field, bytes, size);
    put_checked(&record, &(uint64_t){event.length}, sizeof(uint64_t));
    put_checked(&record, event.data, event.length);
    journal_append(events, record.data, record.length);
    text_free(&event);
    text_free(&record);
}

void tensorboard_write(Journal *events, int64_t step, const char *group, const char *name,
                       double value) {
    if (!events->path)
        return;
    char *tag = string_format("%s/%s", group, name);
    Text entry = {0}, summary = {0};
    put_counted(&entry, VALUE_TAG, tag, strlen(tag));
    put_fixed(&entry, VALUE_SIMPLE, &(float){(float)value}, sizeof(float));
    put_counted(&summary, SUMMARY_VALUE, entry.data, entry.length);
    write_event(events, step, EVENT_SUMMARY, summary.data, summary.length);
    text_free(&entry);
    text_free(&summary);
    free(tag);
}

static bool will_be_repeated(const uint8_t *event, size_t size, Resumption from) {
    uint64_t step = 0;
    size_t at = STEP_OFFSET;
    for (int shift = 0, more = true; more && at < size && shift < 63; shift += 7, at++) {
        step |= (uint64_t)(event[at] & 0x7F) << shift;
        more = event[at] >> 7;
    }
    const char *kind = memmem(event + at, size - at, "validation/", strlen("validation/"))
                           ? "validation"
                       : memmem(event + at, size - at, "test/", strlen("test/")) ? "test"
                                                                                 : "train";
    return resumption_repeats(from, kind, (int64_t)step);
}

static bool is_intact(const uint8_t *bytes, size_t size) {
    return memcmp(bytes + size, &(uint32_t){checksum(bytes, size)}, CHECKSUM_BYTES) == 0;
}

// Where the first record begins that is to be repeated, or that a crash left unfinished.
static size_t length_to_keep(MappedFile file, Resumption from) {
    size_t kept = 0;
    while (file.size - kept >= HEAD_BYTES + CHECKSUM_BYTES) {
        uint64_t size;
        memcpy(&size, file.data + kept, sizeof size);
        const uint8_t *event = file.data + kept + HEAD_BYTES;
        if (size < STEP_OFFSET || size > file.size - kept - HEAD_BYTES - CHECKSUM_BYTES ||
            !is_intact(event, size) || will_be_repeated(event, size, from))
            break;
        kept += HEAD_BYTES + size + CHECKSUM_BYTES;
    }
    return kept;
}

static bool cut_back(const char *path, Resumption from, Error *error) {
    MappedFile file;
    if (!file_map(path, &file, error))
        return false;
    size_t size = file.size, kept = length_to_keep(file, from);
    file_unmap(&file);
    return kept == size || truncate(path, (off_t)kept) == 0 ||
           fail_errno(error, ERROR_RUN, "cannot write %s", path);
}

static char *name_earlier_folder(const char *folder) {
    char *name = NULL;
    for (int number = 1; !name || path_exists(name); number++) {
        free(name);
        name = string_format("%s/earlier.%d", folder, number);
    }
    return name;
}

static bool move_into(const char *path, const char *folder, Error *error) {
    char *new_path = string_format("%s/%s", folder, basename(path));
    bool ok = folder_create(folder, error) && path_publish(path, new_path, error);
    free(new_path);
    return ok;
}

static int is_ours(const struct dirent *entry) {
    return string_starts_with(entry->d_name, NAME_PREFIX) &&
           string_ends_with(entry->d_name, NAME_SUFFIX);
}

// Readers take files in the order of their names, so `stamp` is moved past any that is in use.
static bool settle_older_files(const char *folder, Resumption from, int64_t *stamp, Error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_ours, NULL);
    if (count < 0)
        return fail_errno(error, ERROR_RUN, "cannot read %s", folder);
    char *earlier = name_earlier_folder(folder);
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char *path = string_format("%s/%s", folder, entries[i]->d_name);
        ok = ok && (from.step > 0 ? cut_back(path, from, error) : move_into(path, earlier, error));
        int64_t its_stamp = strtoll(entries[i]->d_name + strlen(NAME_PREFIX), NULL, 10);
        *stamp = max_i64(*stamp - 1, min_i64(its_stamp, INT64_MAX - 1)) + 1;
        free(path);
        free(entries[i]);
    }
    if (ok && count > 0 && from.step == 0)
        log_notice("the TensorBoard events of an earlier run are now in %s", earlier);
    free(earlier);
    free(entries);
    return ok;
}

bool tensorboard_open(Journal *events, const char *folder, Resumption from, Error *error) {
    int64_t stamp = time(NULL);
    if (!folder_create(folder, error) || !settle_older_files(folder, from, &stamp, error))
        return false;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    char *path =
        string_format("%s/" NAME_PREFIX "%010" PRId64 ".%s" NAME_SUFFIX, folder, stamp, host);
    bool ok = journal_open(events, path, error);
    free(path);
    static const char version[] = "brain.Event:2";
    write_event(events, 0, EVENT_FILE_VERSION, version, strlen(version));
    // A TensorBoard that is already running has read the later steps; this makes it forget them.
    write_event(events, from.step + 1, EVENT_SESSION_LOG,
                (const uint8_t[]){SESSION_STATUS, STATUS_START}, 2);
    return ok;
}
