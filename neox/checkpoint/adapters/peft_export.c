#include "checkpoint/adapters/peft_export.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/adapters/base.h"
#include "checkpoint/adapters/peft.h"
#include "checkpoint/convert/hugging_face.h"
#include "checkpoint/export/export_folder.h"
#include "config/differences.h"
#include "hub/name.h"

// The file has each projection's A and then its B, and last a reward model's output layer.
typedef struct {
    Pretrained *model;
    DType dtype;
    Architecture architecture;
    ClassAdapters adapters;
    int64_t rank;  // of them all: those with fewer bands are filled up with zeros
    int64_t score; // that layer's row of the table, or -1
    NamedShape *tensors;
    const ClassAdapter **owners; // of each A and B; of fused experts', the first expert
    float *whole;                // the tensor that is being written
} PeftExport;

static bool read_whole(Pretrained *model, const Parameter *parameter, float *values, Error *error) {
    return pretrained_read(model, &model->table, parameter - model->table.rows,
                           (Span){0, parameter->shape[0]}, (Span){0, parameter->shape[1]}, values,
                           error);
}

static bool place_b(const PeftExport *export, const ClassAdapter *adapter, const AdapterPart *part,
                    float *values, Error *error) {
    const ModelConfig *model = &export->model->config.model;
    float *ours = memory_new((size_t)parameter_elements(part->adapter.b), sizeof *ours);
    bool ok = read_whole(export->model, part->adapter.b, ours, error);
    for (int64_t class_row = 0; ok && class_row < adapter->outputs; class_row++) {
        int64_t row = adapter_part_row(model, part, class_row);
        int64_t first = class_row * export->rank + part->band * model->lora_r;
        for (int64_t k = 0; row >= 0 && k < model->lora_r; k++)
            values[(first + k) * adapter->experts + adapter->expert] =
                ours[row * model->lora_r + k];
    }
    free(ours);
    return ok;
}

static bool place_adapter(const PeftExport *export, const ClassAdapter *adapter, Leaf leaf,
                          float *values, Error *error) {
    float *a = values + adapter->expert * export->rank * adapter->inputs;
    bool ok = true;
    for (int i = 0; ok && i < adapter->part_count; i++) {
        const AdapterPart *part = &adapter->parts[i];
        ok = leaf == LEAF_LORA_B
                 ? place_b(export, adapter, part, values, error)
                 : read_whole(export->model, part->adapter.a,
                              a + part->band * parameter_elements(part->adapter.a), error);
    }
    return ok;
}

// `values` start as zeros.
static bool make_tensor(const PeftExport *export, size_t index, float *values, Error *error) {
    const ClassAdapter *first = export->owners[index];
    if (!first)
        return read_whole(export->model, &export->model->table.rows[export->score], values, error);
    int64_t left = first->experts;
    for (const ClassAdapter *adapter = first; left > 0; adapter++) {
        if (strcmp(adapter->module, first->module) != 0)
            continue;
        if (!place_adapter(export, adapter, index % 2 ? LEAF_LORA_B : LEAF_LORA_A, values, error))
            return false;
        left--;
    }
    return true;
}

static bool fill(void *context, size_t index, int64_t first, int64_t count, float *values,
                 Error *error) {
    PeftExport *export = context;
    const NamedShape *tensor = &export->tensors[index];
    if (first == 0) {
        free(export->whole);
        export->whole = memory_new((size_t)shape_elements(&tensor->shape), sizeof(float));
        if (!make_tensor(export, index, export->whole, error))
            return false;
    }
    memcpy(values, export->whole + first, (size_t)count * sizeof *values);
    return export_check_range(export->dtype, tensor->name, values, count, error);
}

static bool adapts_experts(const PeftExport *export, const char *module) {
    for (size_t i = 0; i < export->adapters.count; i++) {
        const Parameter *weight = export->adapters.items[i].parts[0].adapter.weight;
        if (weight->is_expert && string_ends_with(weight->module, module))
            return true;
    }
    return false;
}

static bool write_weights(PeftExport *export, const char *folder, Error *error) {
    size_t count = 0;
    NamedShape *tensors = memory_new(2 * export->adapters.count + 1, sizeof *tensors);
    export->owners = memory_new(2 * export->adapters.count + 1, sizeof(ClassAdapter *));
    bool is_nested = adapts_experts(export, ".linear2");
    for (size_t i = 0; i < export->adapters.count; i++) {
        const ClassAdapter *adapter = &export->adapters.items[i];
        if (adapter->expert > 0)
            continue;
        int64_t ranks = export->rank * adapter->experts;
        export->owners[count] = export->owners[count + 1] = adapter;
        tensors[count++] = (NamedShape){peft_tensor_name(adapter, LEAF_LORA_A, is_nested),
                                        {2, {ranks, adapter->inputs}}};
        tensors[count++] = (NamedShape){peft_tensor_name(adapter, LEAF_LORA_B, is_nested),
                                        {2, {adapter->outputs, ranks}}};
    }
    if (export->score >= 0)
        tensors[count++] =
            (NamedShape){string_format(PEFT_PREFIX "score.weight"),
                         shape_of_parameter(&export->model->table.rows[export->score])};
    export->tensors = tensors;
    TensorSource source = {.tensors = tensors,
                           .count = count,
                           .dtype = export->dtype,
                           .fill = fill,
                           .context = export};
    bool ok = export_write_weights(folder, PEFT_WEIGHTS_NAME, source, error);
    while (count > 0)
        free((char *)tensors[--count].name);
    free(tensors);
    free((void *)export->owners);
    free(export->whole);
    return ok;
}

// PEFT matches the end of a name. Its last part will do, but for one of GPT-2's two c_proj alone,
// and beside fused experts, which PEFT would take a bare gate_proj to mean too.
static json_t *list_targets(const PeftExport *export, bool of_fused_experts) {
    unsigned targets = model_lora_targets(&export->model->config.model);
    bool has_one = !(targets & LORA_BIT(O_PROJ)) != !(targets & LORA_BIT(DOWN_PROJ)) &&
                   !(targets & LORA_BIT(C_PROJ));
    bool fuses = export->architecture.expert_layout == EXPERTS_FUSED;
    json_t *seen = json_object(), *names = json_array();
    for (size_t i = 0; i < export->adapters.count; i++) {
        const char *module = export->adapters.items[i].module, *dot = strrchr(module, '.');
        if ((export->adapters.items[i].experts > 1) != of_fused_experts)
            continue;
        if ((has_one && strcmp(dot, ".c_proj") == 0) || (fuses && strstr(module, ".mlp.")))
            dot = memrchr(module, '.', (size_t)(dot - module));
        if (!json_object_get(seen, dot + 1))
            json_array_append_new(names, json_string(dot + 1));
        json_object_set_new(seen, dot + 1, json_true());
    }
    json_decref(seen);
    return names;
}

// PEFT refuses it on fused experts, which is how transformers 5 holds any.
static double dropout_for_peft(const PeftExport *export) {
    double dropout = export->model->config.model.lora_dropout;
    if (dropout == 0 || !adapts_experts(export, ""))
        return dropout;
    log_notice("the adapter's lora_dropout is 0, since PEFT has none for experts");
    return 0;
}

static void describe_base(const Pretrained *base, json_t *json) {
    char *name = base_lasting_name(base);
    HubName hub;
    Error ignored; // then it is a path
    bool is_on_hub = hub_is_name(name) && hub_name_parse(name, HUB_KIND_MODEL, &hub, &ignored);
    json_object_update_new(json, json_pack("{so? ss?}", "base_model_name_or_path",
                                           json_string(is_on_hub ? hub.id : name), "revision",
                                           is_on_hub ? hub.revision : NULL));
    free(name);
}

static bool write_config(const PeftExport *export, const char *folder, Error *error) {
    const ModelConfig *model = &export->model->config.model;
    double alpha = model->lora_alpha * (double)export->rank / (double)model->lora_r;
    json_t *json = json_pack(
        "{ss ss sI so sf so sb ss sb}", "peft_type", "LORA", "task_type",
        export->score < 0 ? "CAUSAL_LM" : "SEQ_CLS", "r", (json_int_t) export->rank, "lora_alpha",
        alpha == (double)(json_int_t)alpha ? json_integer((json_int_t)alpha) : json_real(alpha),
        "lora_dropout", dropout_for_peft(export), "target_modules", list_targets(export, false),
        "fan_in_fan_out", export->adapters.items[0].parts[0].tensor.form == FORM_TRANSPOSED, "bias",
        "none", "inference_mode", true);
    describe_base(export->model->base, json);
    if (export->architecture.expert_layout == EXPERTS_FUSED && adapts_experts(export, ""))
        json_object_set_new(json, "target_parameters", list_targets(export, true));
    if (export->score >= 0)
        json_object_set_new(json, "modules_to_save", json_pack("[s]", "score"));
    if (export->architecture.is_multimodal)
        json_object_set_new(json, "exclude_modules", json_string(".*vision_tower.*"));
    return export_write_json(folder, PEFT_CONFIG_NAME, json, error);
}

// What transformers must be given to compute the model that was trained.
static void advise(const Pretrained *model) {
    const Pretrained *base = model->base;
    if (!base->import || !base->import->architecture)
        log_notice("the adapter's base is %s, which transformers cannot read; `neox export` it "
                   "too, and give PEFT that model",
                   base->folder);
    if (base->grown_from)
        log_warning("the run added tokens, which the base lacks; call resize_token_embeddings(%lld)"
                    " on it, or export without --adapter",
                    (long long)model->config.model.padded_vocab_size);
    Config before = base->config.record ? base->config : model->config;
    before.model.padded_vocab_size = model->config.model.padded_vocab_size;
    Text lines = config_list_adjustments(&model->config, &before);
    if (lines.length)
        log_warning("an adapter cannot carry these changes to its base; make them there, or export "
                    "without --adapter:%s",
                    lines.data);
    text_free(&lines);
    FrozenPrecision precision = model->config.model.frozen_precision;
    if (precision != FROZEN_PRECISION_FP32)
        log_notice("the adapter was trained over the base's matrices in %s; load the base so to "
                   "get the same model",
                   frozen_precision_name(precision));
}

static bool check_targets(const PeftExport *export, Error *error) {
    if (export->architecture.is_mamba &&
        model_lora_targets(&export->model->config.model) & LORA_BIT(O_PROJ))
        return fail_input(error, "PEFT does not adapt Mamba's out_proj; export without --adapter, "
                                 "or train with lora.targets: [in_proj]");
    bool up = adapts_experts(export, ".linear1"), gate = adapts_experts(export, ".gate");
    bool is_readable = (!up && !gate) || (up && gate && adapts_experts(export, ".linear2"));
    return is_readable || export->architecture.expert_layout == EXPERTS_FUSED ||
           fail_input(error, "of experts that are stored apart, PEFT reads adapters for gate_proj "
                             "and up_proj only together and with down_proj; add --experts fused");
}

bool peft_export(Pretrained *model, const char *folder, DType dtype, ExpertLayout layout,
                 Error *error) {
    const ModelConfig *config = &model->config.model;
    if (!model->base)
        return fail_input(
            error, "%s has %s; export the whole model, without --adapter", model->folder,
            config->lora_r ? "no base that its adapters could be put on" : "no adapters");
    PeftExport export = {.model = model,
                         .dtype = dtype,
                         .score = parameter_table_find(&model->table, SCORE_LAYER ".weight")};
    if (!peft_class(model->base, config, &export.architecture, error))
        return false;
    if (export.architecture.experts[layout])
        export.architecture.expert_layout = layout;
    export.adapters = class_adapters_list(&export.architecture, config, &model->table);
    for (size_t i = 0; i < export.adapters.count; i++)
        export.rank = max_i64(export.rank, export.adapters.items[i].band_count * config->lora_r);
    bool ok = check_targets(&export, error) && write_weights(&export, folder, error) &&
              write_config(&export, folder, error);
    if (ok)
        advise(model);
    free(export.adapters.items);
    return ok;
}
