// A pipeline schedule, as data: the list of instructions that one rank follows for one batch.
//
// The model is cut into stages * chunks parts, and part p is chunk p / stages of stage p % stages.
// One chunk to a stage gives 1F1B, and more the interleaved schedule. One stage gives plain
// gradient accumulation. Every instruction may block: no send needs a buffer at the other end.
//
// With `zero_bubble`, 1F1B becomes ZB-H1 (Qi et al., "Zero Bubble Pipeline Parallelism"): a stage
// passes its gradient on before it makes those of its weights, which then fill its idle time.
//
// Either may be eager: every stage but the last then has one more micro-batch in flight. The last,
// whose output layer makes it unlike the others, can so run a whole micro-batch ahead or behind.
#ifndef NEOX_ENGINE_SCHEDULE_H
#define NEOX_ENGINE_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    INSTRUCTION_FORWARD,
    INSTRUCTION_BACKWARD,
    INSTRUCTION_WEIGHT_GRADIENTS, // what a backward pass has put off
    INSTRUCTION_SEND_ACTIVATION,  // to the next stage; the last one's next is the first
    INSTRUCTION_RECEIVE_ACTIVATION,
    INSTRUCTION_SEND_GRADIENT,
    INSTRUCTION_RECEIVE_GRADIENT,
} InstructionKind;

static inline bool instruction_is_transfer(InstructionKind kind) {
    return kind >= INSTRUCTION_SEND_ACTIVATION;
}

typedef struct {
    InstructionKind kind;
    int micro_batch, chunk;
    int slot;     // which of the chunk's sets of activations this micro-batch has
    bool grouped; // a transfer that must go on at the same time as the next instruction
} Instruction;

enum {
    SCHEDULE_LARGEST_GROUP = 4 // a send and a receive on each side
};

typedef struct {
    int stages, chunks, micro_batches;
    bool training;    // otherwise there is no backward pass
    bool zero_bubble; // needs one chunk
    bool overlapped;  // transfers go on beside the passes, and so should start early
    bool eager;       // of use only if it is overlapped; it applies to training with one chunk
} PipelineShape;

// No stage waits for the first one's backward pass, so it gains nothing by dividing it.
static inline bool schedule_defers_weights(PipelineShape shape, int stage) {
    return shape.zero_bubble && stage > 0;
}

typedef struct {
    Instruction *instructions;
    int64_t count;
    int *slots; // for each chunk, how many micro-batches it holds at once
} Schedule;

Schedule schedule_create(PipelineShape shape, int stage);
void schedule_free(Schedule *schedule);

// The share of a training step that a stage is idle, if the parts cost the same, and a backward
// pass is two halves that each cost what a forward pass does.
double schedule_bubble(PipelineShape shape);

#endif
