#include "engine/executor.h"

#include <stdlib.h>

#include "backend/timings.h"
#include "base/memory.h"

static void make_schedules(Executor *executor) {
    PipelineShape shape = executor->shape;
    for (int training = 0; training <= executor->shape.training; training++) {
        shape.training = training;
        schedule_free(&executor->schedules[training]);
        executor->schedules[training] =
            schedule_create(shape, executor->comm->groups[GROUP_PIPELINE].rank);
    }
}

void executor_create(Executor *executor, const Comm *comm, PipelineShape shape, ZeroState *zero,
                     const Objective *objective, Balance *balance) {
    *executor = (Executor){.zero = zero,
                           .comm = comm,
                           .shape = shape,
                           .slot_counts = memory_new(shape.chunks, sizeof(int)),
                           .objective = objective,
                           .balance = balance};
    make_schedules(executor);
    for (int i = 0; i < shape.chunks; i++)
        executor->slot_counts[i] = (int)max_i64(executor->schedules[0].slots[i],
                                                executor->schedules[shape.training].slots[i]);
    executor->transfers = memory_new(shape.chunks, sizeof(Ticket *));
    for (int i = 0; i < shape.chunks; i++)
        executor->transfers[i] = memory_new(executor->slot_counts[i], sizeof(Ticket));
}

void executor_free(Executor *executor) {
    schedule_free(&executor->schedules[0]);
    schedule_free(&executor->schedules[1]);
    for (int i = 0; i < executor->shape.chunks; i++)
        free(executor->transfers[i]);
    free(executor->transfers);
    free(executor->slot_counts);
    *executor = (Executor){0};
}

static int64_t list_steps(const Work *work, LayerStep *steps) {
    const Model *model = work->executor->zero->model;
    if (work->kind == INSTRUCTION_FORWARD)
        return model_forward_steps(work->pass.chunk, steps);
    if (work->kind == INSTRUCTION_BACKWARD)
        return model_backward_steps(model, work->pass.chunk, work->still_in_place, steps);
    return model_weight_steps(model, work->pass.chunk, steps);
}

static void run_steps(const void *context) {
    const Work *work = context;
    ZeroState *zero = work->executor->zero;
    LayerStep *steps = memory_new(2 * span_length(work->pass.chunk->layers), sizeof *steps);
    int64_t count = list_steps(work, steps);
    for (int64_t i = 0; i < count; i++) {
        zero_gather_weights(zero, steps[i], i + 1 < count ? &steps[i + 1] : NULL);
        zero_open_gradients(zero, steps[i]);
        model_run_step(zero->model, &work->pass, steps[i]);
        zero_reduce_gradients(zero, steps[i], work->final);
    }
    free(steps);
}

static const Slot *slot_of(const Executor *executor, const Instruction *instruction) {
    return &executor->zero->model->chunks[instruction->chunk].slots[instruction->slot];
}

// A dry run has no batch.
static void run_pass(Executor *executor, const Instruction *instruction, bool training,
                     bool still_in_place, const Batch *batch) {
    const Model *model = executor->zero->model;
    bool final = !batch || instruction->micro_batch == batch->micro_batches - 1;
    InstructionKind kind = instruction->kind;
    int64_t size = model_predicts(&model->settings)
                       ? 0
                       : (model->length - 1) / pass_length_step(model->settings.config);
    Work *work = &executor->work[size][!executor->without_adapters + training + kind];
    Pass pass = {.chunk = &model->chunks[instruction->chunk],
                 .slot = slot_of(executor, instruction),
                 .training = training,
                 .without_adapters = executor->without_adapters,
                 .labelled = batch && batch->labelled.counts
                                 ? batch->labelled.counts[instruction->micro_batch]
                                 : model->settings.samples * model->length,
                 .objective = objective_run,
                 .context = executor->objective};
    if (training)
        pass.routing = executor->balance->routing;
    *work = (Work){executor, pass, kind, still_in_place, final};
    timings_enter(executor->comm->backend,
                  kind == INSTRUCTION_FORWARD ? PHASE_FORWARD : PHASE_BACKWARD);
    // Only a lone rank, with passes of one size, does the same work for every micro-batch.
    if (executor->comm->transport || model_predicts(&model->settings))
        run_steps(work);
    else
        backend_repeat(executor->comm->backend, run_steps, work);
    timings_leave(executor->comm->backend);
}

void executor_dry_run(Executor *executor) {
    for (int chunk = 0; chunk < executor->zero->model->settings.chunk_count; chunk++) {
        for (InstructionKind kind = INSTRUCTION_FORWARD;
             executor->shape.training && !instruction_is_transfer(kind); kind++)
            run_pass(executor, &(Instruction){kind, .chunk = chunk}, true, false, NULL);
        run_pass(executor, &(Instruction){INSTRUCTION_FORWARD, .chunk = chunk}, false, false, NULL);
    }
}

// Only attention sees the tokens of the other context ranks.
static void upload_micro_batch(const Model *model, const Slot *slot, const Batch *batch,
                               int index) {
    Backend *backend = model->settings.comm->backend;
    int64_t tokens = batch->samples * batch->length, whole = index * tokens;
    int64_t own = whole + model_own_tokens(&model->settings, tokens).begin;
    bool skips_masked = tensor_present(slot->label_rows);
    const struct {
        Tensor tensor;
        const int32_t *source;
        int64_t first;
    } arrays[] = {{slot->ids, batch->ids, own},
                  {slot->labels, skips_masked ? batch->labelled.labels : batch->labels, own},
                  {slot->label_tokens, batch->labelled.tokens, own},
                  {slot->label_rows, batch->labelled.rows, own},
                  {slot->token_mask, batch->token_mask, own},
                  {slot->position_ids, batch->position_ids, own},
                  {slot->document_starts, batch->document_starts, whole}};
    backend_upload(backend, slot->first_token, batch->first_tokens + index);
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        if (tensor_present(arrays[i].tensor))
            backend_upload(backend, arrays[i].tensor, arrays[i].source + arrays[i].first);
}

static Transfer transfer_of(const Executor *executor, const Instruction *instruction) {
    Group pipeline = executor->comm->groups[GROUP_PIPELINE];
    int next = (pipeline.rank + 1) % pipeline.size;
    int previous = (pipeline.rank + pipeline.size - 1) % pipeline.size;
    const Slot *slot = slot_of(executor, instruction);
    switch (instruction->kind) {
    case INSTRUCTION_SEND_ACTIVATION:
        return (Transfer){true, next, slot->output};
    case INSTRUCTION_RECEIVE_ACTIVATION:
        return (Transfer){false, previous, slot->input};
    case INSTRUCTION_SEND_GRADIENT:
        return (Transfer){true, previous, slot->gradient};
    default:
        return (Transfer){false, next, slot->gradient};
    }
}

// Starts the group of transfers that begins at `first`, and returns its last instruction.
static const Instruction *start_transfers(Executor *executor, const Instruction *first,
                                          Ticket *ticket) {
    Transfer group[SCHEDULE_LARGEST_GROUP];
    int count = 0;
    do
        group[count] = transfer_of(executor, &first[count]);
    while (first[count++].grouped);
    *ticket = comm_start_exchange(executor->comm, GROUP_PIPELINE, group, count);
    for (int i = 0; i < count; i++)
        executor->transfers[first[i].chunk][first[i].slot] = *ticket;
    return &first[count - 1];
}

// The ranks of a stage share the collectives of a pass, so they give up at the same one. Other
// stages need not know yet: the transfers go on, whatever they carry, and so none is left waiting.
static bool gives_up(const Executor *executor, const Instruction *instruction) {
    return executor->asks_to_stop && instruction->kind == INSTRUCTION_FORWARD &&
           instruction->chunk == 0 && comm_any_in_stage(executor->comm, executor->asks_to_stop());
}

// With what the objective, if it runs in this pass, takes from the host and gives to it.
static void run_instruction(Executor *executor, const Instruction *instruction, bool training,
                            bool still_in_place, const Batch *batch) {
    Backend *backend = executor->comm->backend;
    const Objective *objective = executor->objective;
    bool has_loss = tensor_present(slot_of(executor, instruction)->labels) &&
                    instruction->kind == (training ? INSTRUCTION_BACKWARD : INSTRUCTION_FORWARD);
    bool judges = has_loss && objective_judges_sequences(objective);
    int64_t first_row = instruction->micro_batch * batch->samples;
    if (judges)
        backend_upload(backend, objective->targets, batch->targets + first_row);
    run_pass(executor, instruction, training, still_in_place, batch);
    if (judges)
        backend_download(backend, batch->sums + first_row, objective->sums);
    if (has_loss && executor->losses) {
        backend_download(backend, executor->losses + instruction->micro_batch, objective->loss_sum);
        backend_clear(backend, objective->loss_sum);
    }
}

// A pass waits only for its own slot's transfers. Weight gradients touch none of their tensors.
static bool follow(Executor *executor, const Schedule *schedule, const Batch *batch,
                   bool training) {
    const Slot *last_run = NULL;
    Ticket last_transfer = 0;
    bool has_given_up = false;
    for (const Instruction *instruction = schedule->instructions;
         instruction < schedule->instructions + schedule->count; instruction++) {
        if (instruction_is_transfer(instruction->kind)) {
            instruction = start_transfers(executor, instruction, &last_transfer);
            continue;
        }
        has_given_up = has_given_up || gives_up(executor, instruction);
        if (has_given_up)
            continue;
        const Slot *slot = slot_of(executor, instruction);
        if (instruction->kind == INSTRUCTION_FORWARD)
            upload_micro_batch(executor->zero->model, slot, batch, instruction->micro_batch);
        if (instruction->kind != INSTRUCTION_WEIGHT_GRADIENTS)
            comm_wait(executor->comm, executor->transfers[instruction->chunk][instruction->slot]);
        if (instruction->kind == INSTRUCTION_BACKWARD && balance_has_loss(executor->balance))
            balance_settle(executor->balance);
        run_instruction(executor, instruction, training, slot == last_run, batch);
        last_run = slot;
    }
    comm_wait(executor->comm, last_transfer);
    if (!executor->asks_to_stop || executor->shape.stages == 1)
        return !has_given_up;
    // Under expert parallelism another stage's host may be waiting for this device's transfers. So
    // those must be done before this host waits for that one.
    Error again_later;
    if (executor->comm->groups[GROUP_EXPERT].size > 1 && !executor->comm->backend->dry_run)
        (void)comm_synchronize(executor->comm, &again_later);
    return !comm_any(executor->comm, has_given_up);
}

bool executor_run(Executor *executor, const Batch *batch, bool training) {
    if (batch->micro_batches != executor->shape.micro_batches) {
        executor->shape.micro_batches = (int)batch->micro_batches;
        make_schedules(executor);
    }
    if (training && balance_has_loss(executor->balance) &&
        (batch->micro_batches > 1 || executor->shape.stages > 1)) {
        if (!follow(executor, &executor->schedules[0], batch, true))
            return false;
        balance_settle(executor->balance);
    }
    return follow(executor, &executor->schedules[training], batch, training);
}
