// tools/preprocess_data: text in, GPT-NeoX's .bin and .idx out.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "cli/corpus_arguments.h"
#include "cli/dataset_summary.h"
#include "data/corpus/preprocess.h"
#include "data/dataset/partial_files.h"
#include "hub/name.h"
#include "tokenizer/chat/template.h"

enum {
    MAX_WORKERS = 1024,
    MAX_CACHE_MIB = 4096,
};

static bool check_chat_flags(const Arguments *arguments, Error *error) {
    if (!flag_given(arguments, "--chat"))
        return !flag_given(arguments, "--chat-template") ||
               fail_input(error, "--chat-template is for conversations; give --chat too");
    static const char *const text_flags[] = {"--jsonl-keys", "--prompt-key", "--response-key",
                                             "--ftfy"};
    for (size_t i = 0; i < COUNT_OF(text_flags); i++)
        if (flag_given(arguments, text_flags[i]))
            return fail_input(error, "%s does not apply to conversations; leave out it or --chat",
                              text_flags[i]);
    if (flag_given(arguments, "--append-eod"))
        log_notice("--append-eod has no effect with --chat: the template ends each turn");
    return true;
}

static bool check_flags(const Arguments *arguments, Error *error) {
    bool has_prompt = flag_given(arguments, "--prompt-key");
    if (has_prompt != flag_given(arguments, "--response-key"))
        return fail_input(error, "--prompt-key and --response-key go together; give both");
    if (has_prompt && flag_given(arguments, "--jsonl-keys"))
        return fail_input(error, "--prompt-key and --response-key name the fields to read; leave "
                                 "out --jsonl-keys");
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

// NULL if it is left out, and must not be.
static const char *type_name(const Arguments *arguments) {
    const char *given = flag_text(arguments, "--tokenizer-type");
    return !given && hub_is_name_or_folder(flag_text(arguments, "--vocab-file"))
               ? tokenizer_type_name(TOKENIZER_TYPE_HF)
               : given;
}

static bool is_type(const Arguments *arguments, TokenizerType type) {
    return strcasecmp(type_name(arguments), tokenizer_type_name(type)) == 0;
}

static void note_unused_files(const Arguments *arguments) {
    const char *type = type_name(arguments);
    if (flag_given(arguments, "--vocab-file") && is_type(arguments, TOKENIZER_TYPE_CHAR_LEVEL))
        log_notice("--vocab-file has no effect on %s", type);
    if (flag_given(arguments, "--merge-file") && !is_type(arguments, TOKENIZER_TYPE_GPT2_BPE) &&
        !is_type(arguments, TOKENIZER_TYPE_HF_GPT2))
        log_notice("--merge-file has no effect on %s", type);
}

static bool note_eod(const Tokenizer *tokenizer, Error *error) {
    if (!tokenizer_require_eod(tokenizer, "--append-eod", error))
        return false;
    char *label = tokenizer_label(tokenizer, tokenizer_eod(tokenizer));
    log_info("documents end with %s", label);
    free(label);
    return true;
}

static void print_dataset(const PreprocessReport *report, size_t index) {
    const DatasetReport *dataset = &report->datasets[index];
    summary_start(dataset->prefix);
    summary_count("documents", dataset->documents);
    summary_count("tokens", dataset->tokens);
    summary_count("masked tokens", dataset->masked_tokens);
    summary_count(report->has_conversations ? "dropped, no trained token"
                                            : "empty documents dropped",
                  dataset->empty_documents);
}

static void print_report(const PreprocessOptions *options, const PreprocessReport *report) {
    for (size_t i = 0; i < report->dataset_count; i++)
        print_dataset(report, i);
    corpus_print_losses(&report->losses);
    if (report->statistics.words > 0)
        summary_percent("word cache hit rate",
                        (double)report->statistics.cache_hits / report->statistics.words);
    bool has_labels = options->makes_labels || report->has_conversations;
    printf("For the config%s:\n", report->dataset_count > 1 && !has_labels ? ", one of" : "");
    for (size_t i = 0; i < report->dataset_count; i++)
        summary_key(has_labels && i == DATASET_LABELS ? "label_data_path" : "data_path",
                    report->datasets[i].prefix);
    if (report->datasets[0].documents == 1)
        log_notice("`split` deals out whole documents, so this one alone leaves nothing for "
                   "validation; several files, or a .jsonl with a document a line, would");
}

static bool convert(PreprocessOptions options, Error *error) {
    const Corpus *corpus = options.input.corpus;
    int64_t size = corpus->has_pipe ? 0 : corpus->stored_bytes;
    log_info("tokenizing %zu file%s (%s) with %s on %d thread%s", corpus->count,
             corpus->count == 1 ? "" : "s",
             corpus->has_pipe ? "size unknown" : label_bytes((double)size).text,
             tokenizer_type(options.tokenizer), options.workers, options.workers == 1 ? "" : "s");
    ProgressBar bar = progress_bar_start(size);
    options.progress = &bar;
    PreprocessReport report;
    bool ok = preprocess(&options, &report, error);
    log_clear_status();
    if (ok) {
        double seconds = clock_seconds() - bar.start_time;
        log_info("done in %.1fs, at %.1f MB/s", seconds, report.stored_bytes / seconds / 1e6);
        print_report(&options, &report);
    }
    preprocess_report_free(&report);
    return ok;
}

// All but the input and the tokenizer.
static bool read_options(const Arguments *arguments, PreprocessOptions *options, Error *error) {
    int64_t workers = omp_get_num_procs(), cache_mib = 0;
    if (!check_chat_flags(arguments, error) || !check_flags(arguments, error) ||
        !flag_integer(arguments, "--workers", 1, MAX_WORKERS, &workers, error) ||
        !flag_integer(arguments, "--cache-mb", 0, MAX_CACHE_MIB, &cache_mib, error))
        return false;
    bool is_chat = flag_given(arguments, "--chat");
    *options = (PreprocessOptions){
        .output_prefix = flag_text(arguments, "--output-prefix"),
        .makes_labels = flag_given(arguments, "--prompt-key"),
        .chat = is_chat ? CHAT_ALWAYS : CHAT_NEVER,
        .append_eod = !is_chat && flag_given(arguments, "--append-eod"),
        .use_ftfy = flag_given(arguments, "--ftfy"),
        .workers = (int)workers,
        .cache_bytes = (size_t)cache_mib << 20,
    };
    return true;
}

static bool run(const Arguments *arguments, Error *error) {
    PreprocessOptions options;
    if (!type_name(arguments))
        return fail_input(error, "--tokenizer-type TYPE is required, unless --vocab-file is "
                                 "hf:OWNER/NAME or a model's folder");
    if (!read_options(arguments, &options, error) || !partial_files_watch(error))
        return false;
    Tokenizer *tokenizer =
        tokenizer_load(type_name(arguments), flag_text(arguments, "--vocab-file"),
                       flag_text(arguments, "--merge-file"), error);
    if (!tokenizer)
        return false;
    note_unused_files(arguments);
    options.tokenizer = tokenizer;
    Corpus corpus = {0};
    const char *template = flag_text(arguments, "--chat-template");
    bool ok = (!template || chat_template_replace(tokenizer, template, error)) &&
              (!options.append_eod || note_eod(tokenizer, error)) &&
              corpus_from_arguments(arguments, &corpus, &options.input, error);
    const char *label_keys[] = {[KEY_PROMPT] = flag_text(arguments, "--prompt-key"),
                                [KEY_RESPONSE] = flag_text(arguments, "--response-key")};
    if (options.makes_labels) {
        options.input.keys = label_keys;
        options.input.key_count = COUNT_OF(label_keys);
    }
    if (!flag_given(arguments, "--cache-mb"))
        options.cache_bytes = preprocess_default_cache_bytes(&corpus);
    ok = ok && convert(options, error);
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
        "A .jsonl file has a document a line, as {\"text\": \"...\"}, and a .json file may be an\n"
        "array of them. A Parquet, CSV or TSV table has a document a row, in the column \"text\".\n"
        "Any other text file is one document. Each may be compressed (gzip, zstd, xz, bzip2, "
        "lz4),\n"
        "or inside a zip or tar archive. A folder gives the files in it.",
    .example = "neox preprocess_data --input corpus.jsonl --output-prefix data/corpus \\\n"
               "    --tokenizer-type GPT2BPETokenizer --vocab-file vocab.json \\\n"
               "    --merge-file merges.txt --append-eod",
    .flags =
        (const Flag[]){
            {"--input", FLAG_LIST, "PATH,...",
             "the text to tokenize, in order: files, folders, hf:OWNER/NAME, or - for stdin",
             .required = true},
            {"--output-prefix", FLAG_VALUE, "PREFIX",
             "write the dataset to PREFIX_KEY_document.bin and .idx", .required = true},
            {"--tokenizer-type", FLAG_VALUE, "TYPE",
             "the tokenizer's type: GPT2BPETokenizer, HFTokenizer, HFGPT2Tokenizer, SPMTokenizer, "
             "TiktokenTokenizer or CharLevelTokenizer",
             .by_default = "that of a Hugging Face model"},
            {"--vocab-file", FLAG_VALUE, "FILE",
             "the tokenizer's vocab.json, tokenizer.json, .model or rank file, or a model's folder "
             "or hf:OWNER/NAME"},
            {"--merge-file", FLAG_VALUE, "FILE", "GPT2BPETokenizer's merges.txt"},
            {"--jsonl-keys", FLAG_LIST, "KEY...",
             "the fields or columns to read, into a dataset each", .by_default = "text"},
            {"--prompt-key", FLAG_VALUE, "KEY",
             "the field or column of a prompt; also write labels that mask it"},
            {"--response-key", FLAG_VALUE, "KEY",
             "the field or column of the response to a prompt, which is learned"},
            {"--chat", FLAG_SWITCH, NULL, "read conversations, and train on the assistant's turns"},
            {"--chat-template", FLAG_VALUE, "FILE", "a Jinja file, in place of the tokenizer's"},
            CORPUS_READING_FLAGS,
            {"--append-eod", FLAG_SWITCH, NULL, "end each document with the end-of-document token"},
            {"--skip-bad", FLAG_SWITCH, NULL,
             "go on past bad lines, bytes and archives, and count them"},
            {"--ftfy", FLAG_SWITCH, NULL, "repair the text with Python's ftfy first"},
            {"--workers", FLAG_VALUE, "N", "threads to tokenize with; the output is the same",
             .by_default = "all cores"},
            {"--cache-mb", FLAG_VALUE, "N", "MiB of cached words for each thread",
             .by_default = "a quarter of the input, from 1 to 16"},
            {"--dataset-impl", FLAG_VALUE, "mmap", "the dataset's format, which can only be mmap"},
            {"--num-docs", FLAG_VALUE, "N", "has no effect; accepted for GPT-NeoX's scripts"},
            {"--log-interval", FLAG_VALUE, "N", "has no effect; accepted for GPT-NeoX's scripts"},
            {0},
        },
    .run = run,
};
