// The rules for mixtures of experts. rules/layout.c has those for expert parallelism.
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "config/routers.h"
#include "config/rules/rules.h"

// A key that only GPT-NeoX's configs from before May 2025 have, as it is written there; or NULL.
static const char *old_key(const Draft *draft) {
    static const char *const names[] = {"moe_type", "moe_token_dropping", "num_experts",
                                        "expert_interval"};
    for (size_t i = 0; !draft->is_stored && i < COUNT_OF(names); i++) {
        const Node *node = draft->given[key_index(names[i])];
        if (node && (i < 2 || (node->key && strncmp(node->key, "moe", 3) != 0)))
            return names[i];
    }
    return NULL;
}

static void fall_back(Draft *draft, const char *key, void *value, Text *applied,
                      const char *shown) {
    if (is_given(draft, key))
        return;
    field_store(draft->config, key_find(key), (Elements){value, 1});
    mark_derived(draft, key, "GPT-NeoX's default until May 2025");
    text_printf(applied, "%s%s %s", applied->length ? ", " : "", key, shown);
}

static void derive_old_defaults(Draft *draft, const char *sign) {
    const ModelConfig *model = &draft->config->model;
    bool is_deepspeed = model->moe_type == MOE_TYPE_DEEPSPEED;
    Text applied = {0};
    if (!is_given(draft, "moe_sparse_layers"))
        fall_back(draft, "moe_expert_interval", &(int64_t){2}, &applied, "2");
    fall_back(draft, "moe_router_type", &(RouterType){ROUTER_TYPE_TOPK}, &applied, "topk");
    fall_back(draft, "moe_loss_coeff", &(double){0.1}, &applied, "0.1");
    if (is_deepspeed)
        fall_back(draft, "moe_loss_type", &(BalanceLoss){BALANCE_LOSS_DEEPSPEED}, &applied,
                  "deepspeed");
    if (is_deepspeed && model->moe_top_k == 2)
        fall_back(draft, "moe_norm_topk_prob", &(bool){true}, &applied, "true");
    if (applied.length)
        log_notice(
            "%s: %s is from GPT-NeoX before May 2025, so the defaults are that version's: %s",
            where(draft, key_find(sign)->name), sign, applied.data);
    text_free(&applied);
}

static void derive_sparse_layers(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    ModelConfig by_interval = *model;
    by_interval.moe_sparse_layers = (IntList){0};
    int64_t *items = config_keep(draft->config, memory_new(model->num_layers + 1, sizeof *items));
    bool agree = true;
    for (int64_t block = 0; block < model->num_layers; block++) {
        items[block] = model_is_sparse(&by_interval, block);
        agree &= items[block] == model_is_sparse(model, block);
    }
    bool is_derived = model->moe_sparse_layers.count == 0;
    if (is_derived && is_valid(draft, "moe_sparse_layers")) {
        field_store(draft->config, key_find("moe_sparse_layers"),
                    (Elements){items, model->num_layers});
        mark_derived(draft, "moe_sparse_layers", "moe_expert_interval");
    } else if (!agree) {
        note_unused(draft, "moe_expert_interval");
    }
    const char *key = is_derived ? "moe_expert_interval" : "moe_sparse_layers";
    if (model->num_layers > 0 && model_sparse_blocks(model) == 0)
        draft_reject(draft, "moe_num_experts",
                     "no block has experts, since %s (%s) picks none that has an MLP; change that, "
                     "or remove this",
                     key, where(draft, key));
}

static void derive_width(Draft *draft) {
    static const char key[] = "moe_ffn_hidden_size";
    const ModelConfig *model = &draft->config->model;
    int64_t hidden = model->hidden_size;
    if (is_given(draft, key) || !hidden || !model->ffn_hidden_size)
        return;
    if (is_given(draft, "ffn_hidden_size") || model->moe_type == MOE_TYPE_DEEPSPEED)
        derive(draft, key, model->ffn_hidden_size, "ffn_hidden_size", "ffn_hidden_size");
    else if (model->intermediate_size)
        derive(draft, key, model->intermediate_size, "intermediate_size", "intermediate_size");
    else if (model_is_gated(model))
        derive(draft, key, round_up(8 * hidden / 3, 256),
               "8/3 of hidden_size, up to a multiple of 256", "hidden_size");
    else
        derive(draft, key, round_up(4 * hidden, 256), "4 * hidden_size, up to a multiple of 256",
               "hidden_size");
}

static void check_router(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    if (model->moe_top_k > model->moe_num_experts)
        draft_reject(draft, "moe_top_k", "give at most moe_num_experts (%" PRId64 ", %s)",
                     model->moe_num_experts, where(draft, "moe_num_experts"));
    if (model->moe_shared_expert_gate && model->moe_shared_ffn_hidden_size == 0)
        draft_reject(draft, "moe_shared_expert_gate",
                     "there is no shared expert; give moe_shared_ffn_hidden_size, or remove this");
    if (model->moe_loss_coeff == 0)
        note_unused(draft, "moe_loss_type");
    if (!model_uses_sinkhorn(model))
        return;
    note_unused(draft, "moe_jitter_eps");
    if (draft->is_stored)
        return;
    const char *key = is_given(draft, "moe_router_type") ? "moe_router_type" : "moe_num_experts";
    if (model_balances_routing(model))
        log_notice("%s: in training, Sinkhorn routing depends on the micro-batch, so the run "
                   "changes with train_micro_batch_size_per_gpu and context_parallel_size; "
                   "`moe_router_type: topk` does not",
                   where(draft, key));
    else
        log_notice("%s: DPO and KTO leave out Sinkhorn's iteration, so that the model routes as "
                   "it does in evaluation, and as its reference does",
                   where(draft, key));
}

static void note_adapter_dropout(const Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    unsigned of_mlp = LORA_BIT(GATE_PROJ) | LORA_BIT(UP_PROJ) | LORA_BIT(GATE_UP_PROJ) |
                      LORA_BIT(DOWN_PROJ) | LORA_BIT(C_PROJ);
    if (model->lora_dropout > 0 && model_lora_targets(model) & of_mlp && !draft->is_stored)
        log_notice("%s: lora.dropout does not apply to the routed experts' adapters",
                   where(draft, "lora.dropout"));
}

void derive_experts(Draft *draft) {
    if (draft->config->model.moe_num_experts <= 1)
        return;
    const char *sign = old_key(draft);
    if (sign)
        derive_old_defaults(draft, sign);
    derive_sparse_layers(draft);
    derive_width(draft);
    check_router(draft);
    note_adapter_dropout(draft);
}
