// The tokenizer as Hugging Face's files.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tokenizer/internal.h"

static json_t *byte_level_step(void) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", false, "use_regex", true);
}

static json_t *describe_pipeline(const Tokenizer *tokenizer) {
    json_t *eod = json_pack("{si ss sb sb sb sb sb}", "id", tokenizer->eod, "content",
                            bpe_spelling(tokenizer->bpe, tokenizer->eod), "single_word", false,
                            "lstrip", false, "rstrip", false, "normalized", false, "special", true);
    return json_pack("{ss s[o] so so so so}", "version", "1.0", "added_tokens", eod,
                     "pre_tokenizer", byte_level_step(), "post_processor", byte_level_step(),
                     "decoder", byte_level_step(), "model", bpe_to_json(tokenizer->bpe));
}

// split_special_tokens makes a literal end-of-document token plain text, as it was in training.
static json_t *describe_settings(const Tokenizer *tokenizer) {
    const char *eod = bpe_spelling(tokenizer->bpe, tokenizer->eod);
    return json_pack("{ss ss ss sb sb s[ss]}", "tokenizer_class", "PreTrainedTokenizerFast",
                     "bos_token", eod, "eos_token", eod, "split_special_tokens", true,
                     "clean_up_tokenization_spaces", false, "model_input_names", "input_ids",
                     "attention_mask");
}

// Takes the reference to `json`.
static bool write_json(const char *folder, const char *name, json_t *json, Error *error) {
    char *path = string_format("%s/%s", folder, name), *text = json_dumps(json, JSON_INDENT(1));
    bool ok = text ? file_replace(path, text, strlen(text), error)
                   : fail_run(error, "not enough memory to write %s", path);
    free(text);
    free(path);
    json_decref(json);
    return ok;
}

bool tokenizer_export(const Tokenizer *tokenizer, const char *folder, Error *error) {
    return write_json(folder, "tokenizer.json", describe_pipeline(tokenizer), error) &&
           write_json(folder, "tokenizer_config.json", describe_settings(tokenizer), error);
}
