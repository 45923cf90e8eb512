#include "engine/balance.h"

#include <math.h>

#include "config/model_sizes.h"

// One block's row of Routing's totals.
typedef struct {
    const double *chosen, *chosen_first, *probabilities; // for each expert
    double squares, tokens;
} Totals;

static Totals totals_of(const Balance *balance, int64_t block) {
    int64_t experts = balance->config->moe_num_experts;
    const double *row = balance->totals + block * balance->routing.totals.columns;
    return (Totals){.chosen = row,
                    .chosen_first = row + experts,
                    .probabilities = row + 2 * experts,
                    .squares = row[3 * experts],
                    .tokens = fmax(row[3 * experts + 1], 1)};
}

// NULL in a dry plan, which is all that the cost model has.
static void *take_for_host(MemoryPlan *host_plan, DType dtype, int64_t rows, int64_t columns) {
    Tensor tensor = memory_plan_take(host_plan, MEMORY_SCRATCH, dtype, rows, columns);
    return host_plan->base == memory_plan_dry().base ? NULL : (void *)tensor.address;
}

void balance_place(Balance *balance, const ModelSettings *settings, MemoryPlan *plan,
                   MemoryPlan *host_plan) {
    const ModelConfig *config = settings->config;
    int64_t blocks = config->num_layers, experts = config->moe_num_experts;
    *balance = (Balance){config, settings->comm};
    if (settings->forward_only || model_sparse_blocks(config) == 0)
        return;
    balance->routing.totals =
        memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F64, blocks, 3 * experts + 2);
    balance->totals = take_for_host(host_plan, DTYPE_F64, blocks, 3 * experts + 2);
    balance->loads = take_for_host(host_plan, DTYPE_F64, blocks, experts);
    if (config->moe_loss_coeff == 0 && config->moe_z_loss_coeff == 0)
        return;
    balance->routing.slopes =
        memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F32, blocks, experts + 1);
    balance->slopes = take_for_host(host_plan, DTYPE_F32, blocks, experts + 1);
}

void balance_begin(Balance *balance, double loss_scale) {
    balance->loss_scale = loss_scale;
    balance->is_settled = false;
    if (tensor_present(balance->routing.totals))
        backend_clear(balance->comm->backend, balance->routing.totals);
}

// What multiplies the expert's mean probability in the balancing loss.
static double weight_of(const Balance *balance, Totals totals, int64_t expert, double pooled_load,
                        double sparse_blocks) {
    const ModelConfig *config = balance->config;
    double scale = config->moe_loss_coeff * (double)config->moe_num_experts;
    if (config->moe_loss_type == BALANCE_LOSS_DEEPSPEED)
        return scale * totals.chosen_first[expert] / totals.tokens;
    if (config->moe_loss_type == BALANCE_LOSS_TRANSFORMERS)
        return scale * pooled_load / sparse_blocks;
    return scale * totals.chosen[expert] / totals.tokens / (double)config->moe_top_k /
           sparse_blocks;
}

static void measure_loads(Balance *balance) {
    int64_t experts = balance->config->moe_num_experts;
    for (int64_t block = 0; block < balance->config->num_layers; block++) {
        Totals totals = totals_of(balance, block);
        for (int64_t expert = 0; expert < experts; expert++)
            balance->loads[block * experts + expert] = totals.chosen[expert] / totals.tokens;
    }
}

// Given the loads, both losses are linear in what the routers have summed.
static void find_slopes(Balance *balance) {
    const ModelConfig *config = balance->config;
    int64_t blocks = config->num_layers, experts = config->moe_num_experts;
    double sparse_blocks = (double)model_sparse_blocks(config);
    double scale = balance->comm->groups[GROUP_TENSOR].rank == 0 ? balance->loss_scale : 0;
    balance->loss = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        double pooled_load = 0;
        for (int64_t block = 0; block < blocks; block++)
            pooled_load += balance->loads[block * experts + expert] / sparse_blocks;
        for (int64_t block = 0; block < blocks; block++) {
            Totals totals = totals_of(balance, block);
            double slope =
                weight_of(balance, totals, expert, pooled_load, sparse_blocks) / totals.tokens;
            balance->loss += slope * totals.probabilities[expert];
            balance->slopes[block * (experts + 1) + expert] = (float)(scale * slope);
        }
    }
    for (int64_t block = 0; block < blocks; block++) {
        Totals totals = totals_of(balance, block);
        double slope = config->moe_z_loss_coeff / sparse_blocks / totals.tokens;
        balance->loss += slope * totals.squares;
        balance->slopes[block * (experts + 1) + experts] = (float)(scale * slope);
    }
}

// The ranks of a tensor group route the same tokens, which must count once. A device that has
// failed will say so again at the end of the step.
void balance_settle(Balance *balance) {
    if (balance->is_settled || !tensor_present(balance->routing.totals))
        return;
    balance->is_settled = true;
    const Comm *comm = balance->comm;
    if (comm->groups[GROUP_TENSOR].rank > 0)
        backend_clear(comm->backend, balance->routing.totals);
    comm_run(comm, (Collective){ALL_REDUCE, GROUP_WORLD, balance->routing.totals});
    backend_download(comm->backend, balance->totals, balance->routing.totals);
    Error again_later;
    if (!balance->slopes || !comm_synchronize(comm, &again_later))
        return;
    measure_loads(balance);
    find_slopes(balance);
    backend_upload(comm->backend, balance->routing.slopes, balance->slopes);
}

// With a loss, they were measured when the step was settled.
void balance_finish(Balance *balance) {
    if (balance->loads && !balance_has_loss(balance))
        measure_loads(balance);
}
