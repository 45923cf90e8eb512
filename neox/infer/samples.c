#include "infer/samples.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/utf8.h"
#include "comm/job.h"
#include "infer/sampling.h"
#include "tokenizer/generation.h"

// Its ids are added to its prompt's.
typedef struct {
    int64_t length, max_length; // in tokens
    bool started, done;
    bool finished; // by an end token
    double start_time, seconds;
    Decoder decoder;
    Text text;    // well-formed
    Text partial; // the bytes after that, which are not yet a character
    Text logits;  // as JSON
} Continuation;

typedef struct {
    const Config *config;
    const Tokenizer *tokenizer;
    Prompts *prompts;
    Continuation *samples;
    SampleFile file;
    int64_t given_out; // how many samples have been
    size_t printed;    // of the next one's text
    int64_t drawn;
    Tokens stop_ids;
} Generation;

static int64_t max_new_tokens(const Config *config, const Prompt *prompt) {
    return min_i64(config->inference.maximum_tokens,
                   session_context_length(config) - (int64_t)prompt->tokens.count);
}

int64_t samples_longest(const Prompts *prompts) {
    int64_t longest = 1;
    for (const Prompt *prompt = prompts->items; prompt < prompts->items + prompts->count; prompt++)
        longest = max_i64(longest,
                          prompt->tokens.count + max_new_tokens(prompts->session->config, prompt));
    return longest;
}

static void start(const Generation *generation, int64_t index) {
    Continuation *sample = &generation->samples[index];
    const Tokens *tokens = &generation->prompts->items[index].tokens;
    sample->started = true;
    sample->start_time = clock_seconds();
    sample->decoder = (Decoder){.tokenizer = generation->tokenizer};
    for (size_t i = 0; i < tokens->count; i++)
        decoder_append(&sample->decoder, tokens->ids[i], &sample->partial);
    text_free(&sample->partial);
}

static bool request(void *context, int64_t index, Request *next) {
    const Generation *generation = context;
    const Tokens *tokens = &generation->prompts->items[index].tokens;
    if (generation->samples[index].done)
        return false;
    if (!generation->samples[index].started)
        start(generation, index);
    *next = (Request){tokens->ids, (int64_t)tokens->count, (int64_t)tokens->count - 1};
    return true;
}

static Verdict judge(const void *context, int64_t index, int64_t position, const float *logits) {
    const Generation *generation = context;
    const InferenceConfig *keys = &generation->config->inference;
    return (Verdict){sampling_draw(&(Sampling){keys->temperature, keys->top_k, keys->top_p}, logits,
                                   generation->config->model.padded_vocab_size,
                                   random_at(generation->prompts->items[index].key, position))};
}

static void settle_characters(Continuation *sample) {
    Text *partial = &sample->partial;
    if (partial->length == 0)
        return;
    size_t kept = sample->done ? 0 : utf8_unfinished_length(partial->data, partial->length);
    size_t settled = partial->length - kept;
    utf8_append_repaired(&sample->text, partial->data, settled);
    memmove(partial->data, partial->data + settled, kept);
    partial->length = kept;
}

static bool write_line(const Generation *generation, const Prompt *prompt,
                       const Continuation *sample, Error *error) {
    bool cut_short =
        !sample->finished && sample->max_length < generation->config->inference.maximum_tokens;
    json_t *object = json_pack(
        "{s:s%, s:s%, s:I, s:b, s:s?, s:f}", "context", prompt->text.data, prompt->text.length,
        "text", sample->text.length ? sample->text.data : "", sample->text.length, "length",
        (json_int_t)sample->length, "finished", sample->finished, "message",
        cut_short ? "stopped at seq_length" : NULL, "duration_seconds", sample->seconds);
    char *line = json_dumps(object, JSON_REAL_PRECISION(9));
    FILE *stream = generation->file.stream;
    // The logits are many, and so are kept as text and spliced in.
    if (line && generation->config->inference.return_logits)
        fprintf(stream, "%.*s, \"logits\": [%s]}\n", (int)strlen(line) - 1, line,
                sample->logits.length ? sample->logits.data : "");
    else if (line)
        fprintf(stream, "%s\n", line);
    bool ok = line && fflush(stream) == 0 && !ferror(stream);
    json_decref(object);
    free(line);
    return ok || fail_errno(error, ERROR_RUN, "cannot write to %s", generation->file.path);
}

static void release(Continuation *sample) {
    text_free(&sample->text);
    text_free(&sample->partial);
    text_free(&sample->logits);
}

// A sample waits until all before it are done.
static bool give_out(Generation *generation, Error *error) {
    for (; generation->given_out < generation->prompts->count; generation->given_out++) {
        Continuation *sample = &generation->samples[generation->given_out];
        if (sample->text.length > generation->printed)
            fwrite(sample->text.data + generation->printed, 1,
                   sample->text.length - generation->printed, stdout);
        generation->printed = sample->done ? 0 : sample->text.length;
        if (!sample->done)
            break;
        putchar('\n');
        if (generation->file.stream &&
            !write_line(generation, &generation->prompts->items[generation->given_out], sample,
                        error))
            return false;
        release(sample);
    }
    return fflush(stdout) == 0 || fail_errno(error, ERROR_RUN, "cannot write to standard output");
}

static void note_logits(Text *json, const float *logits, int64_t count) {
    text_printf(json, "%s[", json->length ? ", " : "");
    for (int64_t id = 0; id < count; id++)
        text_printf(json, "%.9g%s", logits[id], id + 1 < count ? ", " : "]");
}

static bool is_stop(const Generation *generation, int32_t id) {
    for (size_t i = 0; i < generation->stop_ids.count; i++)
        if (generation->stop_ids.ids[i] == id)
            return true;
    return false;
}

static bool accept_token(void *context, int64_t index, int64_t position, Verdict verdict,
                         const float *logits, Error *error) {
    (void)position;
    Generation *generation = context;
    Continuation *sample = &generation->samples[index];
    int32_t id = (int32_t)verdict.id;
    generation->drawn++;
    sample->finished = is_stop(generation, id);
    sample->length += !sample->finished;
    sample->done = sample->finished || sample->length == sample->max_length;
    sample->seconds = clock_seconds() - sample->start_time;
    if (!tokens_append(&generation->prompts->items[index].tokens, &id, 1, error))
        return false;
    if (job()->rank > 0)
        return true;
    if (logits)
        note_logits(&sample->logits, logits, generation->config->model.padded_vocab_size);
    if (!sample->finished)
        decoder_append(&sample->decoder, id, &sample->partial);
    settle_characters(sample);
    return give_out(generation, error);
}

bool samples_generate(Predictor *predictor, Prompts *prompts, SampleFile file, int64_t *drawn,
                      Error *error) {
    const Config *config = prompts->session->config;
    Generation generation = {.config = config,
                             .tokenizer = prompts->session->tokenizer,
                             .prompts = prompts,
                             .samples = memory_new(prompts->count, sizeof(Continuation)),
                             .file = file};
    for (int64_t i = 0; i < prompts->count; i++) {
        generation.samples[i].max_length = max_new_tokens(config, &prompts->items[i]);
        generation.samples[i].done = generation.samples[i].max_length == 0;
    }
    Jobs jobs = {.count = prompts->count,
                 .request = request,
                 .judge = judge,
                 .accept = accept_token,
                 .context = &generation,
                 .want_logits = config->inference.return_logits && file.path};
    bool ok =
        job_agree(prompts->chat
                      ? chat_template_stop_ids(prompts->chat->template, &generation.stop_ids, error)
                      : generation_stop_ids(generation.tokenizer, &generation.stop_ids, error),
                  error) &&
        predictor_run(predictor, &jobs, error) &&
        job_agree(job()->rank > 0 || give_out(&generation, error), error);
    *drawn += generation.drawn;
    for (int64_t i = 0; i < prompts->count; i++) {
        int64_t end = (int64_t)prompts->items[i].tokens.count - generation.samples[i].finished;
        prompts->items[i].reply = (Span){end - generation.samples[i].length, end};
        release(&generation.samples[i]);
    }
    free(generation.samples);
    free(generation.stop_ids.ids);
    return ok;
}
