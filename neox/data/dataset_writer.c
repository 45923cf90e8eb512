#include "data/dataset_writer.h"

#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    U16_VOCABULARY_LIMIT = 65500, // GPT-NeoX's
    RUN_LENGTH = 4096,            // of the values converted at a time
};

static bool write_header(DatasetWriter *writer, Error *error) {
    uint64_t count = (uint64_t)writer->document_count;
    IndexHeader header = {INDEX_MAGIC, INDEX_VERSION, writer->token_type, count, count + 1};
    return atomic_file_write(&writer->index, &header, sizeof header, error);
}

bool dataset_writer_open(DatasetWriter *writer, const char *prefix, int32_t vocabulary_size,
                         Error *error) {
    *writer = (DatasetWriter){0};
    writer->token_type = vocabulary_size < U16_VOCABULARY_LIMIT ? TOKEN_U16 : TOKEN_I32;
    char *copy = string_format("%s", prefix);
    char *index_path = string_format("%s.idx", prefix);
    char *tokens_path = string_format("%s.bin", prefix);
    bool ok = folder_create(dirname(copy), error) &&
              atomic_file_open(&writer->index, index_path, error) &&
              atomic_file_open(&writer->tokens, tokens_path, error) && write_header(writer, error);
    free(copy);
    free(index_path);
    free(tokens_path);
    if (!ok)
        dataset_writer_close(writer);
    return ok;
}

void dataset_writer_close(DatasetWriter *writer) {
    atomic_file_discard(&writer->index);
    atomic_file_discard(&writer->tokens);
}

bool dataset_writer_append(DatasetWriter *writer, const int32_t *ids, size_t count, Error *error) {
    writer->token_count += (int64_t)count;
    writer->open_length += (int64_t)count;
    if (writer->open_length > INT32_MAX)
        return fail_input(error, "a document has over 2^31 tokens, more than the format can hold; "
                                 "cut it up, as with `split -C 100M`");
    if (writer->token_type == TOKEN_I32)
        return atomic_file_write(&writer->tokens, ids, count * sizeof *ids, error);
    uint16_t narrow[RUN_LENGTH];
    for (size_t done = 0; done < count; done += RUN_LENGTH) {
        size_t run = count - done < RUN_LENGTH ? count - done : RUN_LENGTH;
        for (size_t i = 0; i < run; i++)
            narrow[i] = (uint16_t)ids[done + i];
        if (!atomic_file_write(&writer->tokens, narrow, run * sizeof *narrow, error))
            return false;
    }
    return true;
}

bool dataset_writer_end_document(DatasetWriter *writer, Error *error) {
    int32_t length = (int32_t)writer->open_length;
    writer->open_length = 0;
    writer->document_count++;
    return atomic_file_write(&writer->index, &length, sizeof length, error);
}

static bool check_written(const AtomicFile *file, bool ok, Error *error) {
    return ok || fail_errno(error, ERROR_RUN, "cannot write %s", file->path);
}

// The offsets follow from the lengths, which are read back from the file.
static bool write_offsets(DatasetWriter *writer, Error *error) {
    AtomicFile *index = &writer->index;
    int32_t lengths[RUN_LENGTH];
    int64_t offsets[RUN_LENGTH], offset = 0;
    if (!check_written(index, fflush(index->stream) == 0, error))
        return false;
    for (int64_t done = 0; done < writer->document_count; done += RUN_LENGTH) {
        size_t run = (size_t)min_i64(RUN_LENGTH, writer->document_count - done);
        off_t position = (off_t)(sizeof(IndexHeader) + (size_t)done * sizeof *lengths);
        ssize_t size = pread(fileno(index->stream), lengths, run * sizeof *lengths, position);
        if (!check_written(index, size == (ssize_t)(run * sizeof *lengths), error))
            return false;
        for (size_t i = 0; i < run; i++) {
            offsets[i] = offset;
            offset += lengths[i] * token_width(writer->token_type);
        }
        if (!atomic_file_write(index, offsets, run * sizeof *offsets, error))
            return false;
    }
    return true;
}

bool dataset_writer_finish(DatasetWriter *writer, Error *error) {
    AtomicFile *index = &writer->index, *tokens = &writer->tokens;
    bool ok = write_offsets(writer, error);
    for (int64_t entry = 0; ok && entry <= writer->document_count; entry++)
        ok = atomic_file_write(index, &entry, sizeof entry, error);
    return ok && check_written(index, fseek(index->stream, 0, SEEK_SET) == 0, error) &&
           write_header(writer, error) && check_written(index, fflush(index->stream) == 0, error) &&
           check_written(tokens, fflush(tokens->stream) == 0, error);
}

// The old index goes first and the new one comes last, so that no crash leaves a mixed pair.
bool dataset_writer_publish(DatasetWriter *writer, Error *error) {
    unlink(writer->index.path);
    return atomic_file_commit(&writer->tokens, error) && atomic_file_commit(&writer->index, error);
}
