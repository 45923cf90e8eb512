#include "checkpoint/convert/gpt_neox_model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "checkpoint/listing.h"
#include "config/draft.h"
#include "config/tree.h"

// The MLP's layers have had three sets of names. The last came in September 2024.
static const char *const mlp_names[][3] = {
    // up, gate, down
    {"dense_h_to_4h", "dense_h_to_4h", "dense_4h_to_h"},
    {"w3", "w1", "w2"},
    {"linear1", "linear1", "linear2"},
};

static const FileTensor *find_in_mlp(const Shards *shards, const char *layer, const char *kind) {
    char *name = string_format("layers.0.mlp.%s.%s", layer, kind);
    const FileTensor *tensor = tensor_set_find(&shards->sets[0], name);
    free(name);
    return tensor;
}

// The config reads a scalar from its text, so each may as well be a string.
static json_t *node_to_json(const Node *node) {
    if (node->kind == NODE_SCALAR)
        return json_string(node->text);
    json_t *json = node->kind == NODE_MAP    ? json_object()
                   : node->kind == NODE_LIST ? json_array()
                                             : json_null();
    NODE_FOR_EACH(child, node) {
        if (node->kind == NODE_MAP)
            json_object_set_new(json, child->key, node_to_json(child));
        else
            json_array_append_new(json, node_to_json(child));
    }
    return json;
}

// The rest describes a run on another cluster.
static bool describes_model(const char *name) {
    const Key *key = key_find(name) ? key_find(name) : key_find_within(name);
    if (strcmp(name, "gpt_neox_qkv_layout") == 0)
        return true;
    return key && key->status == KEY_WORKS &&
           (strcmp(key->group, "model") == 0 || strcmp(key->group, "tokenizer") == 0);
}

static bool add_keys(json_t *keys, const char *path, Error *error) {
    Node root = {0};
    bool ok = require_regular_file(path, error) && tree_read(path, &root, error);
    for (size_t i = 0; ok && root.kind == NODE_MAP && i < root.count; i++) {
        const Node *entry = &root.children[i];
        for (char *dash = entry->key; (dash = strchr(dash, '-'));)
            *dash = '_';
        if (describes_model(entry->key))
            json_object_set_new(keys, entry->key, node_to_json(entry));
    }
    tree_free(&root);
    return ok;
}

// The same keys have meant other widths, and `use_bias_in_mlp` nothing at all.
static void describe_mlp(json_t *keys, const Shards *shards) {
    for (size_t i = 0; i < COUNT_OF(mlp_names); i++) {
        const FileTensor *down = find_in_mlp(shards, mlp_names[i][2], "weight");
        if (!down || down->shape.dimensions != 2)
            continue;
        bool has_bias = find_in_mlp(shards, mlp_names[i][2], "bias");
        bool is_llama = !has_bias && find_in_mlp(shards, "w1", "weight");
        json_object_update_new(keys,
                               json_pack("{sI sb ss}", "ffn_hidden_size",
                                         (json_int_t)gpt_neox_whole_shape(shards, down).sizes[1],
                                         "use_bias_in_mlp", has_bias, "mlp_type",
                                         is_llama ? "llama" : "regular"));
    }
}

static bool refuse_experts(const TensorSet *set, const char *folder, Error *error) {
    const FileTensor *tensor = tensor_set_find_part(set, ".experts.");
    tensor = tensor ? tensor : tensor_set_find_part(set, ".deepspeed_moe.");
    return !tensor || fail_input(error,
                                 "%s was saved with moe_num_experts; neox trains such a model, but "
                                 "cannot read GPT-NeoX's tensors for it, such as %s",
                                 folder, tensor->name);
}

static bool refuse_mup(const char *folder, Error *error) {
    return fail_input(error,
                      "%s was saved with use_mup, whose multipliers GPT-NeoX applied only in part; "
                      "neox would compute another model from its weights",
                      folder);
}

bool gpt_neox_read_config(const char *folder, const Shards *shards, Config *config, Error *error) {
    char *configs = string_format("%s/configs", folder);
    json_t *keys = json_object();
    Listing listing = {0};
    bool ok = !path_is_folder(configs) || listing_read(&listing, configs, ERROR_INPUT, error);
    for (int i = 0; ok && i < listing.count; i++) {
        const char *name = listing.entries[i]->d_name;
        char *path = string_format("%s/%s", configs, name);
        if (name[0] != '.' && (string_ends_with(name, ".yml") || string_ends_with(name, ".yaml") ||
                               string_ends_with(name, ".json")))
            ok = add_keys(keys, path, error);
        free(path);
    }
    const char *mup = json_string_value(json_object_get(keys, "use_mup"));
    bool has_mup = false;
    if (ok && mup && parse_bool(mup, &has_mup) && has_mup)
        ok = refuse_mup(folder, error);
    ok = ok && refuse_experts(&shards->sets[0], folder, error);
    if (ok && !gpt_neox_vocabulary(shards))
        ok = fail_input(error, "%s has no tensor " GPT_NEOX_EMBEDDING "; is a file missing?",
                        folder);
    if (ok && json_object_get(keys, "num_layers")) {
        json_object_set_new(keys, "padded_vocab_size", json_integer(gpt_neox_vocabulary(shards)));
        describe_mlp(keys, shards);
        ok = config_from_json(keys, configs, config, error);
    }
    listing_free(&listing);
    json_decref(keys);
    free(configs);
    return ok;
}

// Where a parameter is kept in every shard.
typedef struct {
    char name[128];
    int64_t halves; // 2 if a gated MLP's two matrices are one tensor, whose second is the gate
} Source;

static Source find_source(const ModelConfig *model, const Parameter *parameter,
                          const TensorSet *set) {
    Source source = {.halves = 1};
    const char *name = parameter->name, *mlp = strstr(name, ".mlp.");
    snprintf(source.name, sizeof source.name, "%s%s",
             parameter->tie == TIED_TO_EVERY_BLOCK ? "layers.0.attention." : "", name);
    int which = strstr(name, ".linear1.") ? 0 : strstr(name, ".gate.") ? 1 : 2;
    for (size_t i = 0; mlp && i < COUNT_OF(mlp_names); i++) {
        snprintf(source.name, sizeof source.name, "%.*s.mlp.%s%s", (int)(mlp - name), name,
                 mlp_names[i][which], strrchr(name, '.'));
        bool is_joint = model_is_gated(model) && strcmp(mlp_names[i][0], mlp_names[i][1]) == 0;
        source.halves = is_joint && which < 2 ? 2 : 1;
        if (tensor_set_find(set, source.name))
            break;
    }
    return source;
}

// Each query head is followed by an equal piece of K, then of V, whatever heads those belong to.
static void add_per_head(Assembly *assembly, const Parameter *parameter, Part part, int64_t shard,
                         int64_t shards) {
    const ModelConfig *model = &assembly->model;
    part.columns = (Span){0, parameter_row_width(parameter)};
    part.period = parameter->shape[0] / model->num_attention_heads;
    for (part.order.set = ROWS_QUERY; part.order.set <= ROWS_VALUE; part.order.set++) {
        int64_t rows = rows_count(model, parameter, part.order.set);
        part.rows = span_share(rows, shard, shards);
        part.run = rows / model->num_attention_heads;
        assembly_add(assembly, parameter, part);
        part.first_row += part.run;
    }
}

static void add_shard(Assembly *assembly, const Parameter *parameter, Part part, int64_t shard,
                      int64_t shards, QkvLayout layout) {
    const ModelConfig *model = &assembly->model;
    bool is_grouped = parameter_is_in(parameter, "attention.query_key_value") &&
                      model->num_kv_heads < model->num_attention_heads;
    if (is_grouped)
        part.order.set = ROWS_STACKED;
    if (is_grouped && layout == QKV_LAYOUT_PER_HEAD) {
        add_per_head(assembly, parameter, part, shard, shards);
    } else if (parameter->split_axis == SPLIT_AXIS_FIRST) {
        assembly_add_rows(assembly, parameter, part, shard, shards);
    } else if (parameter->split_axis == SPLIT_AXIS_SECOND) {
        part.rows = (Span){0, parameter->shape[0]};
        part.columns = span_share(parameter->shape[1], shard, shards);
        assembly_add(assembly, parameter, part);
    } else {
        // In a parallel block each rank adds its own bias before the ranks' outputs are summed.
        // Other tensors are copies, which in some published runs have drifted apart.
        bool is_summed = model->gpt_j_residual && (parameter_is_in(parameter, "attention.dense") ||
                                                   parameter_is_in(parameter, "mlp.linear2"));
        Recipe *recipe = &assembly->recipes[parameter - assembly->table.rows];
        recipe->adds = true;
        recipe->divisor = is_summed ? 1 : (float)shards;
        assembly_add_rows(assembly, parameter, part, 0, 1);
    }
}

static bool add_parameter(Assembly *assembly, const Parameter *parameter, const Shards *shards,
                          QkvLayout layout, Error *error) {
    Source source = find_source(&assembly->model, parameter, &shards->sets[0]);
    Shape shape = shape_of_parameter(parameter);
    if (parameter->split_axis != SPLIT_AXIS_NONE) {
        if (shape.sizes[parameter_axis(parameter)] % shards->count)
            return fail_input(error,
                              "%s has %" PRId64 " tensor-parallel ranks, which %s, of %s, "
                              "does not divide among",
                              assembly->folder, shards->count, parameter->name,
                              shape_label(&shape).text);
        shape.sizes[parameter_axis(parameter)] /= shards->count;
    }
    bool is_gate = parameter_is_in(parameter, "mlp.gate");
    int64_t first_row = is_gate && source.halves == 2 ? shape.sizes[0] : 0;
    shape.sizes[0] *= source.halves;
    for (int64_t shard = 0; shard < shards->count; shard++) {
        TensorSet *set = &shards->sets[shard];
        const FileTensor *tensor = assembly_take(assembly, set, source.name, &shape, error);
        if (!tensor)
            return false;
        add_shard(assembly, parameter, (Part){set, *tensor, first_row}, shard, shards->count,
                  layout);
    }
    return true;
}

// GPT-NeoX saves T5's table with every block, and a second norm that gpt_j_tied leaves unused.
// Transformer Engine saves its FP8 scales with every module.
static void pass_over_spares(Assembly *assembly, const TensorSet *set) {
    const ModelConfig *model = &assembly->model;
    for (size_t i = 0; i < set->count; i++) {
        const char *name = set->tensors[i].name;
        if (string_ends_with(name, "._extra_state") ||
            (model->pos_emb == POSITION_KIND_RPE && strstr(name, ".attention.rpe.")) ||
            (model->gpt_j_residual && model->gpt_j_tied &&
             strstr(name, ".post_attention_layernorm.")))
            assembly_pass_over(assembly, name);
    }
}

// Their tensors have other names and orders, which no checkpoint was at hand to confirm.
static bool refuse_transformer_engine(const TensorSet *set, const char *folder, Error *error) {
    static const char *const marks[][2] = {{".attention.qkv.", "te_mha"},
                                           {".mlp.fc1_weight", "te_layernorm_mlp"},
                                           {"norm.norm.", "norm te_layernorm or te_rmsnorm"}};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const FileTensor *tensor = tensor_set_find_part(set, marks[i][0]);
        if (tensor)
            return fail_input(error,
                              "%s was saved with %s; neox trains such a model, but cannot read "
                              "Transformer Engine's tensors, such as %s",
                              folder, marks[i][1], tensor->name);
    }
    return true;
}

// Either order gives tensors of the same shapes, and a model that runs.
static bool check_layout(const Assembly *assembly, const Shards *shards, QkvLayout layout,
                         Error *error) {
    const ModelConfig *model = &assembly->model;
    if (model->num_kv_heads == model->num_attention_heads)
        return true;
    if (model->num_kv_heads * model->head_dim % model->num_attention_heads != 0)
        return layout != QKV_LAYOUT_PER_HEAD ||
               fail_input(error,
                          "gpt_neox_qkv_layout cannot be per_head for %s, since K's rows do not "
                          "divide among the query heads; give stacked",
                          assembly->folder);
    return layout != QKV_LAYOUT_UNKNOWN ||
           fail_input(error,
                      "%s has grouped-query attention, and does not say which order Q, K and V are "
                      "in; GPT-NeoX changed it on 14 November 2024 (commit 96c242eb). Give --set "
                      "gpt_neox_qkv_layout=per_head if it was saved by code from before then%s, or "
                      "else --set gpt_neox_qkv_layout=stacked. If in doubt, the right one has the "
                      "lower loss in `neox eval`",
                      assembly->folder,
                      find_in_mlp(shards, "linear2", "weight") ? ""
                                                               : ", as its MLP's names suggest");
}

// Mistakes of GPT-NeoX's that made the weights those of another model than the config's.
static bool check_known_faults(const Assembly *assembly, const Shards *shards, Error *error) {
    const ModelConfig *model = &assembly->model;
    if (model->gpt_j_residual && !model->use_bias_in_mlp)
        log_warning("GPT-NeoX leaves attention out of a gpt_j_residual block whose MLP has no "
                    "biases, and neox does not; so %s may give another loss here",
                    assembly->folder);
    if (model->norm == NORM_KIND_RMSNORM && model->rms_norm_epsilon > 1e-7)
        log_notice("before May 2025, GPT-NeoX added rms_norm_epsilon to the RMS and not to its "
                   "square; if %s is that old, rms_norm_epsilon: 1e-8 comes closer",
                   assembly->folder);
    const FileTensor *output = tensor_set_find(&shards->sets[0], "final_linear.weight");
    return !output || shards->count == 1 || output->shape.sizes[0] != model->padded_vocab_size ||
           fail_input(error,
                      "%s has a row-parallel output layer, the default before May 2023, with which "
                      "GPT-NeoX trained on a wrong loss; neox does not read it",
                      assembly->folder);
}

bool gpt_neox_assemble(Assembly *assembly, const Shards *shards, QkvLayout layout, Error *error) {
    const ModelConfig *model = &assembly->model;
    if (model->use_mup)
        return refuse_mup(assembly->folder, error);
    if (!refuse_transformer_engine(&shards->sets[0], assembly->folder, error) ||
        !check_known_faults(assembly, shards, error) ||
        !check_layout(assembly, shards, layout, error))
        return false;
    if (model->num_kv_heads % shards->count)
        return fail_input(error,
                          "%s has %" PRId64 " tensor-parallel ranks, which this model's "
                          "heads do not divide among",
                          assembly->folder, shards->count);
    if (shards->count > 1 && model->use_qk_layernorm && model->norm != NORM_KIND_RMSNORM)
        return fail_input(error,
                          "%s was trained with use_qk_layernorm on %" PRId64 " tensor-parallel "
                          "ranks, each normalizing its own heads, which neox cannot compute",
                          assembly->folder, shards->count);
    for (int64_t i = 0; i < assembly->table.count; i++)
        if (!add_parameter(assembly, &assembly->table.rows[i], shards, layout, error))
            return false;
    pass_over_spares(assembly, &shards->sets[0]);
    return assembly_check_all_taken(assembly, &shards->sets[0], error);
}
