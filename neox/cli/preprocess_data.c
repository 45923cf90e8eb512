// tools/preprocess_data: text in, GPT-NeoX's .bin and .idx out.
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"
#include "data/preprocess.h"

enum {
    MOST_WORKERS = 1024
};

static atomic_int caught_signal;

static void catch_signal(int number) {
    caught_signal = number;
}

// The first signal lets the unfinished files be removed; a second ends the process at once.
static void defer_signal(int number) {
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(number, &action, NULL);
}

static bool check_flags(const Arguments *arguments, Error *error) {
    if (flag_given(arguments, "--ftfy"))
        return fail_input(error, "--ftfy is not supported; repair the text with ftfy beforehand, "
                                 "and leave the flag out");
    const char *format = flag_text(arguments, "--dataset-impl");
    if (format && strcmp(format, "mmap") != 0)
        return fail_input(error, "--dataset-impl %s is not supported; only mmap can be trained on",
                          format);
    static const char *const progress_flags[] = {"--num-docs", "--log-interval"};
    for (size_t i = 0; i < COUNT_OF(progress_flags); i++)
        if (flag_given(arguments, progress_flags[i]))
            log_notice("%s has no effect: progress goes by bytes and time", progress_flags[i]);
    return true;
}

static void warn_of_unused_files(const Arguments *arguments, const Tokenizer *tokenizer) {
    if (strcmp(tokenizer_type(tokenizer), tokenizer_type_name(TOKENIZER_TYPE_CHAR_LEVEL)) == 0 &&
        (flag_given(arguments, "--vocab-file") || flag_given(arguments, "--merge-file")))
        log_notice("--vocab-file and --merge-file have no effect on %s", tokenizer_type(tokenizer));
}

static void print_count(const char *name, int64_t count) {
    if (count > 0)
        printf("  %-25s %15s\n", name, label_count(count).text);
}

static void print_report(const PreprocessReport *report) {
    for (size_t i = 0; i < report->dataset_count; i++) {
        const DatasetReport *dataset = &report->datasets[i];
        printf("%s.bin and .idx\n", dataset->prefix);
        print_count("documents", dataset->documents);
        print_count("tokens", dataset->tokens);
        print_count("empty documents dropped", dataset->empty_documents);
        print_count("bad lines dropped", report->bad_lines);
        print_count("bad bytes replaced", report->replaced_bytes);
        print_count("damaged files cut short", report->damaged_files);
        json_t *path = json_string_nocheck(dataset->prefix);
        char *quoted = json_dumps(path, JSON_ENCODE_ANY); // NULL if the path is not UTF-8
        printf("For the config:\n  \"data_path\": %s,\n", quoted ? quoted : dataset->prefix);
        free(quoted);
        json_decref(path);
    }
    if (report->datasets[0].documents == 1)
        log_notice("`split` deals out whole documents, so this one alone leaves nothing for "
                   "validation; several files, or a .jsonl with a document a line, would");
}

static bool convert(const Arguments *arguments, const Corpus *corpus, const Tokenizer *tokenizer,
                    int workers, Error *error) {
    Words keys = flag_words(arguments, "--jsonl-keys");
    PreprocessOptions options = {
        .corpus = corpus,
        .tokenizer = tokenizer,
        .output_prefix = flag_text(arguments, "--output-prefix"),
        .keys = keys.count ? keys.items : (const char *[]){"text"},
        .key_count = keys.count ? keys.count : 1,
        .append_eod = flag_given(arguments, "--append-eod"),
        .skip_bad = flag_given(arguments, "--skip-bad"),
        .workers = workers,
        .interrupted = &caught_signal,
    };
    log_info("tokenizing %zu file%s (%s) with %s on %d thread%s", corpus->count,
             corpus->count == 1 ? "" : "s", label_bytes((double)corpus->stored_bytes).text,
             tokenizer_type(tokenizer), workers, workers == 1 ? "" : "s");
    defer_signal(SIGINT);
    defer_signal(SIGTERM);
    double start = clock_seconds();
    PreprocessReport report;
    bool ok = preprocess(&options, &report, error);
    if (ok) {
        log_info("done in %.1fs", clock_seconds() - start);
        print_report(&report);
    } else if (caught_signal) {
        raise(caught_signal);
    }
    preprocess_report_free(&report);
    return ok;
}

static bool run(const Arguments *arguments, Error *error) {
    int64_t workers = omp_get_num_procs();
    if (!check_flags(arguments, error) ||
        !flag_integer(arguments, "--workers", 1, MOST_WORKERS, &workers, error))
        return false;
    Tokenizer *tokenizer = tokenizer_load(flag_text(arguments, "--tokenizer-type"),
                                          flag_text(arguments, "--vocab-file"),
                                          flag_text(arguments, "--merge-file"), error);
    if (!tokenizer)
        return false;
    warn_of_unused_files(arguments, tokenizer);
    Corpus corpus = {0};
    Words inputs = flag_words(arguments, "--input");
    bool ok = true;
    for (size_t i = 0; ok && i < inputs.count; i++)
        ok = corpus_add(&corpus, inputs.items[i], error);
    ok = ok && convert(arguments, &corpus, tokenizer, (int)workers, error);
    corpus_free(&corpus);
    tokenizer_free(tokenizer);
    return ok;
}

const Command preprocess_data_command = {
    .name = "preprocess_data",
    .is_tool = true,
    .summary = "Tokenize text into a dataset to train on.",
    .usage = "--input PATH,... --output-prefix PREFIX --tokenizer-type TYPE [options]",
    .details =
        "A .jsonl file has a document a line, as {\"text\": \"...\"}. Any other text file is\n"
        "one document. Both may be gzipped. A folder gives its .jsonl and .txt files.",
    .example = "tools/preprocess_data --input corpus.jsonl --output-prefix data/corpus \\\n"
               "    --tokenizer-type GPT2BPETokenizer --vocab-file vocab.json \\\n"
               "    --merge-file merges.txt --append-eod",
    .flags =
        (const Flag[]){
            {"--input", FLAG_LIST, "PATH,...", "files and folders, in order", .required = true},
            {"--output-prefix", FLAG_VALUE, "PREFIX", "writes PREFIX_KEY_document.bin and .idx",
             .required = true},
            {"--tokenizer-type", FLAG_VALUE, "TYPE", "GPT2BPETokenizer or CharLevelTokenizer",
             .required = true},
            {"--vocab-file", FLAG_VALUE, "FILE", "GPT2BPETokenizer's vocab.json"},
            {"--merge-file", FLAG_VALUE, "FILE", "GPT2BPETokenizer's merges.txt"},
            {"--jsonl-keys", FLAG_LIST, "KEY...",
             "the fields to read, a dataset each (default: text)"},
            {"--append-eod", FLAG_SWITCH, NULL, "end each document with the end-of-document token"},
            {"--skip-bad", FLAG_SWITCH, NULL,
             "go on past bad lines, bytes and gzip data, and count them"},
            {"--workers", FLAG_VALUE, "N", "threads (default: all cores); the output is the same"},
            {"--dataset-impl", FLAG_VALUE, "mmap", "the only format"},
            {"--num-docs", FLAG_VALUE, "N", "no effect; for GPT-NeoX's scripts"},
            {"--log-interval", FLAG_VALUE, "N", "no effect; for GPT-NeoX's scripts"},
            {"--ftfy", FLAG_SWITCH, NULL, "not supported"},
            {0},
        },
    .run = run,
};
