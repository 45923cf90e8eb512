// A pipeline schedule, as data: the list of instructions that one rank follows for one batch.
//
// The model is cut into stages * chunks parts, and part p is chunk p / stages of stage p % stages.
// One chunk to a stage gives 1F1B, and more the interleaved schedule. One stage gives plain
// gradient accumulation. Every instruction may block: no send needs a buffer at the other end.
#ifndef NEOX_TRAIN_SCHEDULE_H
#define NEOX_TRAIN_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    INSTRUCTION_FORWARD,
    INSTRUCTION_BACKWARD,
    INSTRUCTION_SEND_ACTIVATION, // to the next stage; the last one's next is the first
    INSTRUCTION_RECEIVE_ACTIVATION,
    INSTRUCTION_SEND_GRADIENT,
    INSTRUCTION_RECEIVE_GRADIENT,
} InstructionKind;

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
    bool training; // otherwise there is no backward pass
} PipelineShape;

typedef struct {
    Instruction *instructions;
    int64_t count;
    int *slots; // for each chunk, how many micro-batches it holds at once
} Schedule;

Schedule schedule_create(PipelineShape shape, int stage);
void schedule_free(Schedule *schedule);

#endif
