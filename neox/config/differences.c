#include "config/differences.h"

#include <stdlib.h>

#include "config/key.h"
#include "config/model_sizes.h"

static char *value_text(const Key *key, const Config *config) {
    json_t *value = key_value(key, config);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(value);
    return text;
}

Text config_list_differences(const Config *config, const Config *stored, KeyKinds kinds) {
    Text lines = {0};
    for (const Key *key = config_keys; key->status == KEY_WORKS; key++) {
        // Without use_mup, only coord_check and save_base_shapes read these, for new models.
        bool is_idle = !config->model.use_mup && string_starts_with(key->name, "mup_");
        if (is_idle || !(key->kind & kinds) || !key_differs(key, config, stored))
            continue;
        char *is = value_text(key, config), *was = value_text(key, stored);
        text_printf(&lines, "\n  %s: %s is %s, but was %s", config_where(config, key->name),
                    key->name, is, was);
        free(is);
        free(was);
    }
    return lines;
}

Text config_list_contradictions(const Config *config, const Config *stored) {
    Config before = *stored;
    if (stored->model.pos_emb != POSITION_KIND_LEARNED) // no table has a row for each position
        before.model.max_position_embeddings = config->model.max_position_embeddings;
    return config_list_differences(config, &before, KIND_WEIGHTS);
}

// As the layers read them: a plain MLP has no gate, and c_proj is two projections.
static unsigned adapted_projections(const ModelConfig *model) {
    unsigned targets = model_lora_targets(model);
    if (targets & LORA_BIT(C_PROJ))
        targets |= LORA_BIT(O_PROJ) | LORA_BIT(DOWN_PROJ);
    return targets & ~(LORA_BIT(C_PROJ) | (model_is_gated(model) ? 0 : LORA_BIT(GATE_PROJ)));
}

bool config_has_same_adapters(const Config *config, const Config *stored) {
    return config->model.lora_r == stored->model.lora_r &&
           adapted_projections(&config->model) == adapted_projections(&stored->model);
}

Text config_list_adjustments(const Config *config, const Config *stored) {
    return config_list_differences(config, stored, KINDS_WARNED_ON_FINETUNE);
}
