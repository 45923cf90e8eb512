// Every pass has a tick on a clock that all stages share. A transfer happens on both of its sides
// at one moment, and a stage's transfers of one moment form a group. So
// every rank meets its transfers in the clock's order, and none can wait for a rank that is waiting
// for it.
#include "engine/schedule.h"

#include <stdlib.h>

#include "base/memory.h"

typedef struct {
    bool backward;
    int part, micro_batch;
} Pass;

// A stage runs forward until its first gradient can be back, and from then on one of each in turn.
static int64_t plain_tick(PipelineShape shape, Pass pass) {
    int64_t stage = pass.part, number = pass.micro_batch;
    if (pass.backward)
        return 2 * (number + shape.stages) - 1 - stage;
    bool warming_up = !shape.training || number < shape.stages - stage;
    return stage + (warming_up ? number : 2 * number);
}

// Micro-batches go through every chunk in rounds of one for each stage. Ticks come in pairs, a
// forward and a backward, and each pass runs one pair after the pass that it depends on.
static int64_t interleaved_tick(PipelineShape shape, Pass pass) {
    int64_t parts = shape.stages * shape.chunks;
    int64_t entry = pass.micro_batch / shape.stages * parts + pass.micro_batch % shape.stages;
    return pass.backward ? 2 * (entry + 2 * (parts - 1) - pass.part) + 1 : 2 * (entry + pass.part);
}

// In ZB-H1 a tick is a forward pass or half of a backward one. Once its first gradient is back, a
// stage is never idle: each input half is followed by a weight half and a forward pass, if due.
static int64_t zero_bubble_tick(PipelineShape shape, Pass pass) {
    int64_t stage = pass.part, warm_up = shape.stages - stage;
    int64_t round = pass.micro_batch - (pass.backward ? 0 : warm_up);
    if (round < 0)
        return stage + pass.micro_batch;
    int64_t weights = max_i64(round - stage, 0);
    int64_t forwards = min_i64(round, max_i64(shape.micro_batches, shape.stages) - warm_up);
    int64_t input_half = 2 * shape.stages - 1 - stage + round + weights + forwards;
    return input_half + (pass.backward ? 0 : 1 + (round >= stage));
}

static bool is_eager(PipelineShape shape) {
    return shape.eager && shape.training && shape.chunks == 1 && shape.stages > 1 &&
           shape.micro_batches > shape.stages;
}

// An eager pipeline keeps the clock of one with another stage, which does nothing, before its last.
static int position_of(PipelineShape shape, int part) {
    return part + (is_eager(shape) && part == shape.stages - 1);
}

static int64_t tick_of(PipelineShape shape, Pass pass) {
    pass.part = position_of(shape, pass.part);
    shape.stages += is_eager(shape);
    if (shape.zero_bubble && shape.training)
        return zero_bubble_tick(shape, pass);
    return shape.chunks > 1 ? interleaved_tick(shape, pass) : plain_tick(shape, pass);
}

// The times within a tick.
enum {
    TIME_OF_TRANSFERS,
    TIME_OF_PASS,
    TIMES_IN_TICK
};

// An overlapped transfer starts as soon as its tensor is there, though an eager one no more than a
// tick before it is needed, which spares a slot. One that blocks starts just before it is needed.
// Interleaved stages then meet only between pairs, which take the same time everywhere whatever a
// backward pass costs.
static int64_t time_of_input(PipelineShape shape, Pass pass) {
    int64_t tick = tick_of(shape, pass);
    if (shape.overlapped) {
        pass.part += pass.backward ? 1 : -1;
        tick = max_i64(tick_of(shape, pass) + 1, is_eager(shape) ? tick - 1 : 0);
    } else if (shape.chunks > 1) {
        tick = tick / 2 * 2;
    }
    return TIMES_IN_TICK * tick + TIME_OF_TRANSFERS;
}

// Stage s is s micro-batches behind with its weights. It has that many fewer in flight than the
// first stage, and so comes to hold no more than the first.
static int64_t time_of_weights(PipelineShape shape, Pass pass) {
    pass.micro_batch += position_of(shape, pass.part);
    return TIMES_IN_TICK * (tick_of(shape, pass) + 1) + TIME_OF_PASS;
}

typedef struct {
    int64_t time;
    Instruction instruction;
} Timed;

static int by_time(const void *first, const void *second) {
    const Timed *a = first, *b = second;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (int)a->instruction.kind - (int)b->instruction.kind;
}

// The pass, what it puts off, the receive that feeds it, and the send of its result. Returns how
// many there are.
static int list_pass(PipelineShape shape, Pass pass, Timed *list) {
    Instruction base = {.micro_batch = pass.micro_batch, .chunk = pass.part / shape.stages};
    int parts = shape.stages * shape.chunks, direction = pass.backward ? -1 : 1, count = 0;
    base.kind = pass.backward ? INSTRUCTION_BACKWARD : INSTRUCTION_FORWARD;
    list[count++] = (Timed){TIMES_IN_TICK * tick_of(shape, pass) + TIME_OF_PASS, base};
    if (pass.backward && schedule_defers_weights(shape, pass.part)) {
        base.kind = INSTRUCTION_WEIGHT_GRADIENTS;
        list[count++] = (Timed){time_of_weights(shape, pass), base};
    }
    if (pass.part - direction >= 0 && pass.part - direction < parts) {
        base.kind = pass.backward ? INSTRUCTION_RECEIVE_GRADIENT : INSTRUCTION_RECEIVE_ACTIVATION;
        list[count++] = (Timed){time_of_input(shape, pass), base};
    }
    pass.part += direction;
    if (pass.part >= 0 && pass.part < parts) {
        base.kind = pass.backward ? INSTRUCTION_SEND_GRADIENT : INSTRUCTION_SEND_ACTIVATION;
        list[count++] = (Timed){time_of_input(shape, pass), base};
    }
    return count;
}

// A micro-batch holds a slot of a chunk from its first instruction there until its last.
static int assign_slots(Timed *list, int64_t count, int chunk, int micro_batches) {
    int64_t *last_use = memory_new(micro_batches, sizeof *last_use);
    int64_t *busy_until = memory_new(micro_batches, sizeof *busy_until);
    int *slot_of = memory_new(micro_batches, sizeof *slot_of), slots = 0, started = 0;
    for (Timed *timed = list; timed < list + count; timed++)
        if (timed->instruction.chunk == chunk)
            last_use[timed->instruction.micro_batch] = timed->time;
    for (Timed *timed = list; timed < list + count; timed++) {
        int micro_batch = timed->instruction.micro_batch;
        if (timed->instruction.chunk != chunk)
            continue;
        if (micro_batch == started) {
            int slot = 0;
            while (slot < slots && busy_until[slot] >= timed->time)
                slot++;
            slots += slot == slots;
            busy_until[slot] = last_use[micro_batch];
            slot_of[started++] = slot;
        }
        timed->instruction.slot = slot_of[micro_batch];
    }
    free(last_use);
    free(busy_until);
    free(slot_of);
    return slots;
}

Schedule schedule_create(PipelineShape shape, int stage) {
    Timed *list = memory_new(7 * (int64_t)shape.chunks * shape.micro_batches, sizeof *list);
    int64_t count = 0;
    for (int part = stage; part < shape.stages * shape.chunks; part += shape.stages)
        for (int micro_batch = 0; micro_batch < shape.micro_batches; micro_batch++)
            for (int backward = 0; backward <= shape.training; backward++)
                count += list_pass(shape, (Pass){backward, part, micro_batch}, list + count);
    qsort(list, count, sizeof *list, by_time);

    Schedule schedule = {memory_new(count, sizeof(Instruction)), count,
                         memory_new(shape.chunks, sizeof(int))};
    for (int chunk = 0; chunk < shape.chunks; chunk++)
        schedule.slots[chunk] = assign_slots(list, count, chunk, shape.micro_batches);
    for (int64_t i = 0; i < count; i++) {
        schedule.instructions[i] = list[i].instruction;
        schedule.instructions[i].grouped = i + 1 < count && list[i + 1].time == list[i].time;
    }
    free(list);

    return schedule;
}

void schedule_free(Schedule *schedule) {
    free(schedule->instructions);
    free(schedule->slots);
    *schedule = (Schedule){0};
}

double schedule_bubble(PipelineShape shape) {
    int64_t stages = shape.stages, count = shape.micro_batches, last = count - 1;
    if (shape.zero_bubble) {
        int64_t idle = stages - 1 + max_i64(stages - count, 0);
        return (double)idle / (double)(3 * count + idle);
    }
    // Micro-batches enter in rounds of one for each stage, and the last then crosses every part.
    int64_t ticks = (last / stages + 1) * stages * shape.chunks + last % stages;
    return 1 - (double)(count * shape.chunks) / (double)ticks;
}
