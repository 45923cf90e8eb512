#include "data/corpus_reader.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"

enum {
    BLOCK_SIZE = 256 << 10,
    BLOCK_LIMIT = 256 << 20,
};

static int64_t count_bytes(const char *bytes, size_t length, char wanted) {
    int64_t count = 0;
#pragma omp simd reduction(+ : count)
    for (size_t i = 0; i < length; i++)
        count += bytes[i] == wanted;
    return count;
}

int64_t block_line_at(const Block *block, size_t offset) {
    return block->first_line + count_bytes(block->text.data, offset, '\n');
}

bool corpus_reader_ended(const CorpusReader *reader) {
    return reader->file_index == reader->corpus->count;
}

// Catches a file that is not what its name says, which --skip-bad would turn into nonsense.
static bool check_start(const CorpusFile *file, const Text *start, Error *error) {
    int64_t stray_zeros = file->format == CORPUS_OTHER ? 0 : (int64_t)start->length / 8 + 1;
    if (count_bytes(start->data, start->length, '\0') > stray_zeros)
        return fail_input(error,
                          "%s looks binary, or is UTF-16 without a byte order mark, or UTF-32; "
                          "leave it out, or save it as UTF-8 text",
                          file->path);
    if (file->format == CORPUS_JSON_LINES && start->data[strspn(start->data, " \t\n")] == '[')
        return fail_input(error,
                          "%s holds a JSON array, not a document a line; convert it with "
                          "`jq -c '.[]' %s > corpus.jsonl`",
                          file->path, file->path);
    return true;
}

// The last place, from `start` on, where the pending text can end a block; or 0.
static size_t find_cut(const CorpusReader *reader, const CorpusFile *file, size_t start) {
    const char *bytes = reader->pending.data + start;
    size_t length = reader->pending.length - start;
    if (file->format != CORPUS_JSON_LINES) {
        size_t cut = tokenizer_last_cut(reader->tokenizer, bytes, length);
        return cut ? start + cut : 0;
    }
    const char *line_end = memrchr(bytes, '\n', length);
    return line_end ? start + (size_t)(line_end - bytes) + 1 : 0;
}

static bool handle_damage(CorpusReader *reader, const CorpusFile *file, Error *error) {
    int64_t line = reader->line + count_bytes(reader->pending.data, reader->pending.length, '\n');
    error_prefix(error, "%s:%" PRId64, file->path, line);
    if (!reader->skip_bad)
        return fail_input(error, "%s, or pass --skip-bad to keep what comes before this",
                          error->message);
    log_warning("%s", error->message);
    reader->damaged_files++;
    return true;
}

// Reads until the pending text holds a block. *cut is where that ends, or 0 if the file does.
static bool fill(CorpusReader *reader, const CorpusFile *file, bool is_start, size_t *cut,
                 Error *error) {
    Text *pending = &reader->pending;
    for (*cut = 0; *cut == 0; is_start = false) {
        size_t searched = pending->length;
        if (!text_stream_read(reader->stream, pending, error))
            return handle_damage(reader, file, error);
        if (is_start && !check_start(file, pending, error))
            return false;
        if (text_stream_ended(reader->stream))
            return true;
        if (pending->length > BLOCK_LIMIT)
            return fail_input(
                error, "%s:%" PRId64 ": a %s here is over the limit of %s; break it up", file->path,
                reader->line + count_bytes(pending->data, BLOCK_SIZE, '\n'),
                file->format == CORPUS_JSON_LINES ? "line" : "word", label_bytes(BLOCK_LIMIT).text);
        if (pending->length >= BLOCK_SIZE)
            *cut = find_cut(reader, file, searched);
    }
    return true;
}

bool corpus_reader_next(CorpusReader *reader, Block *block, Error *error) {
    const CorpusFile *file = &reader->corpus->files[reader->file_index];
    bool is_start = !reader->stream;
    if (is_start) {
        reader->stream = text_stream_open(file->path, error);
        reader->line = 1;
    }
    size_t cut;
    if (!reader->stream || !fill(reader, file, is_start, &cut, error))
        return false;

    // The block takes the pending buffer, and what lies past the cut moves to the block's old one.
    Text rest = block->text;
    *block = (Block){file, reader->pending, reader->line, .ends_file = cut == 0};
    block->stored_bytes = reader->finished_bytes + text_stream_position(reader->stream);
    rest.length = 0;
    if (block->ends_file) {
        reader->finished_bytes = block->stored_bytes;
        reader->file_index++;
        text_stream_close(reader->stream);
        reader->stream = NULL;
    } else {
        text_append(&rest, block->text.data + cut, block->text.length - cut);
        block->text.length = cut;
        reader->line = block_line_at(block, cut);
    }
    reader->pending = rest;
    return true;
}

void corpus_reader_close(CorpusReader *reader) {
    text_stream_close(reader->stream);
    text_free(&reader->pending);
}
