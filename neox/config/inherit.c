#include "config/inherit.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/memory.h"
#include "config/differences.h"
#include "config/rules/rules.h"

enum {
    LONGEST_DEFAULT_SAMPLE = 2048
};

bool config_has_parent(const Config *config) {
    return config->record->has_parent;
}

bool config_is_finetuning_default(const Config *config, const char *key) {
    return strcmp(config_where(config, key), FINETUNING_DEFAULT) == 0;
}

Text config_list_finetuning_defaults(const Config *config) {
    Text list = {0};
    for (const Key *key = config_keys; key->status == KEY_WORKS; key++) {
        if (!config_is_finetuning_default(config, key->name))
            continue;
        json_t *value = key_value(key, config);
        text_printf(&list, "%s%s", list.length ? ", " : "", key->name);
        if (json_is_number(value))
            text_printf(&list, " %g", json_number_value(value));
        else if (json_is_string(value))
            text_printf(&list, " %s", json_string_value(value));
        json_decref(value);
    }
    return list;
}

// Nothing has been read yet, so a key that is set to null still has its node.
static const char *given_text(const Draft *draft, const char *key) {
    const Node *node = draft->given[key_index(key)];
    return node && node->kind == NODE_SCALAR ? node->text : NULL;
}

static bool has_value(const Draft *draft, const char *key) {
    const Node *node = draft->given[key_index(key)];
    return node && (node->kind != NODE_NULL || strcasecmp(node->text, "none") == 0);
}

// Gives a key a value as though a file had. Takes the reference.
static void supply(Draft *draft, const char *key, json_t *value, const char *where) {
    size_t index = key_index(key);
    Node *node = &draft->supplied[index];
    Error ignored;   // a config's own values are within the limits of a tree
    tree_free(node); // a default for raw data may replace what the model gave
    if (tree_from_json(value, where, node, &ignored) &&
        !value_is_default(&config_keys[index], node)) {
        draft->given[index] = node;
        draft->config->record->origins[index].where = where;
    }
    json_decref(value);
}

// Given, or by now inherited.
static double lora_rank(const Draft *draft) {
    const char *text = given_text(draft, "lora.r");
    double rank;
    return text && parse_number(text, &rank) ? rank : 0;
}

// Where the usual rule gives the parent's value, it is left to do so. A wrong hidden_size is then
// blamed itself, and not a key that the user never wrote.
static bool follows_anyway(const Draft *draft, const ModelConfig *parent, const char *key) {
    if (strcmp(key, "num_kv_heads") == 0)
        return parent->num_kv_heads == parent->num_attention_heads;
    if (strcmp(key, "lora.alpha") == 0) // it goes with its rank
        return parent->lora_r == 0 || lora_rank(draft) != (double)parent->lora_r;
    if (strcmp(key, "lora.targets") == 0)
        return parent->lora_r == 0 || lora_rank(draft) == 0;
    if (strcmp(key, "frozen_precision") == 0)
        return lora_rank(draft) == 0 && !has_value(draft, "freeze");
    if (strcmp(key, "head_dim") == 0)
        return model_attention_width(parent) == parent->hidden_size;
    if (strcmp(key, "word_embed_proj_dim") == 0)
        return !model_projects_embedding(parent);
    if (strcmp(key, "moe_sparse_layers") == 0)
        return has_value(draft, "moe_expert_interval");
    const char *width = parent->ffn_hidden_size ? "ffn_hidden_size" : "mamba_inner_size";
    return strcmp(key, width) == 0 &&
           (has_value(draft, "intermediate_size") || has_value(draft, "expansion_factor"));
}

// A fitted length says nothing of the model, only of the data that it was last trained on.
static bool is_fitted(const Draft *draft, const Config *parent, const char *key) {
    const char *asked = given_text(draft, "fit_seq_length");
    bool fits = false;
    return strcmp(key, "seq_length") == 0 &&
           (parent->data.fit_seq_length || (asked && parse_bool(asked, &fits) && fits));
}

static void inherit_model(Draft *draft, const Config *parent) {
    const char *where =
        config_keep(draft->config, string_format("%s", config_where(parent, "num_layers")));
    for (const Key *key = config_keys; key->status == KEY_WORKS; key++) {
        json_t *value = key_value(key, parent);
        // `sliding_window_width: null` is a way to do without the parent's.
        bool is_open = !draft->given[key - config_keys] ||
                       (!has_value(draft, key->name) && key->kind == KIND_WEIGHTS);
        if (is_open && (key->kind & KINDS_INHERITED) && !json_is_null(value) &&
            !follows_anyway(draft, &parent->model, key->name) &&
            !is_fitted(draft, parent, key->name))
            supply(draft, key->name, json_incref(value), where);
        json_decref(value);
    }
    draft->config->record->has_parent = true;
}

static void fall_back(Draft *draft, const char *key, json_t *value) {
    if (has_value(draft, key))
        json_decref(value);
    else
        supply(draft, key, value, FINETUNING_DEFAULT);
}

static bool trains_on_raw_data(const Draft *draft, const ConfigSources *sources) {
    const char *key = has_value(draft, "data_path") ? "data_path" : "train_data_paths";
    if (!sources->is_raw_data || !has_value(draft, key))
        return false;
    const Node *paths = draft->given[key_index(key)];
    bool is_raw = paths->kind == NODE_SCALAR && sources->is_raw_data(paths->text);
    NODE_FOR_EACH(path, paths) {
        is_raw |= path->kind == NODE_SCALAR && sources->is_raw_data(path->text);
    }
    return is_raw;
}

static bool trains_by(const Draft *draft, const char *objective) {
    const char *given = given_text(draft, "train_impl");
    return given && strcasecmp(given, objective) == 0;
}

// These come before the others, which are all that a tokenized dataset gets.
static void supply_raw_data_defaults(Draft *draft) {
    if (!has_value(draft, "train_impl") || trains_by(draft, "normal")) {
        fall_back(draft, "pack_impl", json_string("best_fit"));
        fall_back(draft, "reset_attention_mask", json_true());
        fall_back(draft, "eod_mask_loss", json_true());
    }
    if (!has_value(draft, "seq_length"))
        fall_back(draft, "fit_seq_length", json_true());
    bool weighs_by_size = has_value(draft, "weight_by_num_documents");
    if (!has_value(draft, "train_iters") && !has_value(draft, "train_data_weights") &&
        !weighs_by_size)
        fall_back(draft, "train_epochs", json_integer(3));
    if (!has_value(draft, "valid_data_weights") && !has_value(draft, "test_data_weights") &&
        !weighs_by_size)
        fall_back(draft, "eval_iters", json_integer(32));
    fall_back(draft, "eval_interval", json_integer(500));
}

// None depends on the machine, so that one config stays one run.
static void supply_finetuning_defaults(Draft *draft, const ModelConfig *parent) {
    int64_t longest = parent->max_position_embeddings;
    if (parent->pos_emb == POSITION_KIND_LEARNED)
        longest -= parent->opt_pos_emb_offset;
    fall_back(draft, "seq_length", json_integer(min_i64(longest, LONGEST_DEFAULT_SAMPLE)));
    if (!has_value(draft, "train_epochs"))
        fall_back(draft, "train_iters", json_integer(1000));
    if (trains_by(draft, "dpo") || trains_by(draft, "kto")) // TRL's
        fall_back(draft, "optimizer.params.lr", json_real(lora_rank(draft) > 0 ? 1e-5 : 1e-6));
    fall_back(draft, "optimizer.params.lr", json_real(lora_rank(draft) > 0 ? 2e-4 : 5e-5));
    if (!has_value(draft, "train_batch_size") &&
        !has_value(draft, "train_micro_batch_size_per_gpu")) {
        fall_back(draft, "train_micro_batch_size_per_gpu", json_integer(1));
        if (!has_value(draft, "gradient_accumulation_steps"))
            fall_back(draft, "train_batch_size", json_integer(8));
    }
    if (has_value(draft, "save") && !has_value(draft, "extra_save_iters"))
        fall_back(draft, "checkpoint_factor", json_integer(500));
}

static void note_dropout(const Draft *draft, const char *key, double trained_with) {
    if (trained_with > 0 && !has_value(draft, key))
        log_notice("%s: the model's %s of %g is not inherited; set the key to keep it",
                   where(draft, "load"), key, trained_with);
}

// If the config can do without `load` for now, whatever opens it later reports its faults.
static bool needs_parent(const Draft *draft, ConfigPurpose purpose) {
    if (purpose == CONFIG_FOR_BATCH)
        return !has_value(draft, "seq_length");
    return !has_value(draft, "num_layers") ||
           (purpose == CONFIG_FOR_TRAIN && !has_value(draft, "vocab_file") &&
            !has_value(draft, "tokenizer_type"));
}

// The values of the keys that say where to look. Their faults are reported with all the others.
static CheckpointConfig peek(const Draft *draft, Config *scratch, struct ConfigRecord *record) {
    static const char *const keys[] = {"finetune", "iteration"};
    *scratch = (Config){.record = record};
    Draft trial = {.config = scratch, .name = draft->name};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        size_t index = key_index(keys[i]);
        trial.given[index] = draft->given[index];
        record->origins[index].where = draft->name;
    }
    read_values(&trial);
    text_free(&trial.problems);
    return scratch->checkpoint;
}

// Such a config is one mistake, and not a list of the keys that fine-tuning would have supplied.
static bool forgets_finetune(const Draft *draft, const ParentQuery *query) {
    return query->purpose == CONFIG_FOR_TRAIN && query->is_foreign && !query->finetune &&
           !has_value(draft, "optimizer.type") && !has_value(draft, "optimizer.params.lr");
}

bool inherit_from_load(Draft *draft, const ConfigSources *sources, ConfigPurpose purpose) {
    ParentQuery query = {given_text(draft, "load"), given_text(draft, "save"), .purpose = purpose};
    if (!sources->find_parent || !query.load || !query.load[0])
        return true;
    Config scratch;
    CheckpointConfig keys = peek(draft, &scratch, memory_new(1, sizeof *scratch.record));
    query.lora_base = given_text(draft, "lora_base");
    query.iteration = keys.iteration;
    query.finetune = keys.finetune;
    query.may_fetch = purpose != CONFIG_FOR_SHOW;
    config_free(&scratch);

    Error error;
    if (!sources->find_parent(&query, &error)) {
        if (!needs_parent(draft, purpose))
            return true;
        draft->lacks_model = sources->may_lack_model;
        if (draft->lacks_model)
            log_notice("%s: load: %s; so the model's shape is not known", where(draft, "load"),
                       error.message);
        else
            draft_problem(draft, "%s: load: %s", where(draft, "load"), error.message);
        return draft->lacks_model;
    }
    if (forgets_finetune(draft, &query)) {
        draft_reject(draft, "load", "only its weights can be used, so set finetune: true");
        query.finetune = true;
    }
    if (query.vocabulary) {
        supply(draft, "padded_vocab_size", json_integer(query.vocabulary),
               config_keep(draft->config, string_format("%s", query.load)));
        draft->config->record->has_parent = true;
    }
    if (query.parent.record) {
        inherit_model(draft, &query.parent);
        if (query.finetune && trains_on_raw_data(draft, sources))
            supply_raw_data_defaults(draft);
        // Resuming has no defaults. Commands that only run the model have no use for most of them.
        if (query.finetune || (purpose != CONFIG_FOR_TRAIN && purpose != CONFIG_FOR_SHOW))
            supply_finetuning_defaults(draft, &query.parent.model);
        if (query.finetune && purpose == CONFIG_FOR_TRAIN) {
            note_dropout(draft, "hidden_dropout", query.parent.model.hidden_dropout);
            note_dropout(draft, "attention_dropout", query.parent.model.attention_dropout);
            note_dropout(draft, "lora.dropout", query.parent.model.lora_dropout);
        }
    }
    draft->parent = query.parent;
    draft->usual_lora_targets = query.usual_lora_targets;
    return true;
}

static void derive_lora_targets(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    if (!draft->usual_lora_targets || model->lora_r == 0 || model->lora_targets.count > 0 ||
        draft->problems.length > 0)
        return;
    unsigned targets = draft->usual_lora_targets(model);
    LoraTarget *items =
        config_keep(draft->config, memory_new(CHAR_BIT * sizeof targets, sizeof *items));
    int64_t count = 0;
    for (unsigned target = 0; targets >> target; target++)
        if (targets >> target & 1)
            items[count++] = (LoraTarget)target;
    field_store(draft->config, key_find("lora.targets"), (Elements){items, count});
    if (count > 0)
        mark_derived(draft, "lora.targets", "every projection of the base's class");
}

void inherit_finish(Draft *draft, ConfigPurpose purpose) {
    derive_lora_targets(draft);
    // The commands that open the weights refuse this themselves.
    if (purpose == CONFIG_FOR_SHOW && draft->parent.record && draft->problems.length == 0) {
        Text lines = config_list_contradictions(draft->config, &draft->parent);
        if (lines.length)
            log_warning("%s: load holds another model, so training would be refused, and what is "
                        "shown mixes the two; use other save and load folders:%s",
                        where(draft, "load"), lines.data);
        text_free(&lines);
    }
    config_free(&draft->parent);
}
