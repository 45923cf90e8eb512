#include "cli/corpus_arguments.h"

bool corpus_from_arguments(const Arguments *arguments, Corpus *corpus, CorpusOptions *options,
                           Error *error) {
    static const char *const format_names[] = {"auto", "text", "jsonl", NULL};
    static const CorpusFormat formats[] = {CORPUS_UNKNOWN, CORPUS_TEXT, CORPUS_JSON_LINES};
    static const char *const usual_key = "text";
    *corpus = (Corpus){0};
    int format = 0;
    bool ok = flag_choice(arguments, "--input-format", format_names, &format, error);
    Words inputs = flag_words(arguments, "--input"), keys = flag_words(arguments, "--jsonl-keys");
    for (size_t i = 0; ok && i < inputs.count; i++)
        ok = corpus_add(corpus, inputs.items[i], error);
    *options = (CorpusOptions){.corpus = corpus,
                               .format = ok ? formats[format] : CORPUS_UNKNOWN,
                               .keys = keys.count ? keys.items : &usual_key,
                               .key_count = keys.count ? keys.count : 1,
                               .skip_bad = flag_given(arguments, "--skip-bad")};
    return ok;
}
