// Simulates schedules, with sends that wait for their receives, and checks what happens. Overlapped
// transfers are played in the same order, but a pass's time waits only for those of its own slot.
#include "unit.h"

#include <stdlib.h>

#include "base/macros.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/schedule.h"

enum {
    MAX_STAGES = 64,
    MAX_CHUNKS = 4,
    MAX_SLOTS = 2 * MAX_STAGES + 2,
};

// How far a micro-batch has come within one chunk.
typedef enum {
    EMPTY,
    HAS_INPUT,
    HAS_OUTPUT,
    OUTPUT_SENT,
    HAS_GRADIENT,
    HAS_INPUT_GRADIENT,
    OWES_WEIGHTS,
} Progress;

typedef struct {
    Schedule schedule;
    int64_t next, time, group_time, last_group_time;
    bool matched[SCHEDULE_LARGEST_GROUP];
    struct {
        Progress progress;
        int micro_batch;
        int64_t time; // when its last transfer ended
    } slots[MAX_CHUNKS][MAX_SLOTS];
    int forwards[MAX_CHUNKS], backwards[MAX_CHUNKS], weights;
} Rank;

// A backward pass includes the weights' gradients, which cost what the forward pass does.
typedef struct {
    int forward, backward;
} Costs;

typedef struct {
    PipelineShape shape;
    Costs costs, last_costs; // of the other stages' passes, and of the last one's
    Rank *ranks;
} Play;

static int part_of(const Play *play, int stage, const Instruction *instruction) {
    return instruction->chunk * play->shape.stages + stage;
}

static bool defers(const Play *play, int stage) {
    return play->shape.training && schedule_defers_weights(play->shape, stage);
}

static int cost_of(const Play *play, int stage, InstructionKind kind) {
    Costs costs = stage == play->shape.stages - 1 ? play->last_costs : play->costs;
    return kind == INSTRUCTION_BACKWARD ? costs.backward - defers(play, stage) * costs.forward
                                        : costs.forward;
}

static void apply(Play *play, int stage, const Instruction *instruction) {
    Rank *rank = &play->ranks[stage];
    int part = part_of(play, stage, instruction);
    bool first = part == 0, last = part == play->shape.stages * play->shape.chunks - 1;
    Progress sent = play->shape.training ? OUTPUT_SENT : EMPTY;
    const Progress changes[][2] = {
        [INSTRUCTION_RECEIVE_ACTIVATION] = {EMPTY, HAS_INPUT},
        [INSTRUCTION_FORWARD] = {first ? EMPTY : HAS_INPUT, last ? sent : HAS_OUTPUT},
        [INSTRUCTION_SEND_ACTIVATION] = {HAS_OUTPUT, sent},
        [INSTRUCTION_RECEIVE_GRADIENT] = {OUTPUT_SENT, HAS_GRADIENT},
        [INSTRUCTION_BACKWARD] = {last ? OUTPUT_SENT : HAS_GRADIENT,
                                  first ? EMPTY : HAS_INPUT_GRADIENT},
        [INSTRUCTION_SEND_GRADIENT] = {HAS_INPUT_GRADIENT,
                                       defers(play, stage) ? OWES_WEIGHTS : EMPTY},
        [INSTRUCTION_WEIGHT_GRADIENTS] = {OWES_WEIGHTS, EMPTY},
    };
    assert_in_range(instruction->slot, 0, rank->schedule.slots[instruction->chunk] - 1);
    assert_true(instruction->slot < MAX_SLOTS);
    __typeof__(rank->slots[0][0]) *slot = &rank->slots[instruction->chunk][instruction->slot];
    assert_int_equal(slot->progress, changes[instruction->kind][0]);
    assert_true(slot->progress == EMPTY || slot->micro_batch == instruction->micro_batch);
    slot->progress = changes[instruction->kind][1];
    slot->micro_batch = instruction->micro_batch;
    // In order, so that gradients are summed in the same order on every layout.
    if (instruction->kind == INSTRUCTION_FORWARD)
        assert_int_equal(instruction->micro_batch, rank->forwards[instruction->chunk]++);
    if (instruction->kind == INSTRUCTION_BACKWARD)
        assert_int_equal(instruction->micro_batch, rank->backwards[instruction->chunk]++);
    if (instruction->kind == INSTRUCTION_WEIGHT_GRADIENTS)
        assert_int_equal(instruction->micro_batch, rank->weights++);
}

// The transfers that a rank is now blocked in.
static int group_size(const Rank *rank) {
    const Instruction *next = rank->schedule.instructions + rank->next;
    if (rank->next == rank->schedule.count || !instruction_is_transfer(next->kind))
        return 0;
    int size = 1;
    while (next[size - 1].grouped)
        size++;
    assert_true(size <= SCHEDULE_LARGEST_GROUP);
    return size;
}

static int peer_of(const Play *play, int stage, InstructionKind kind) {
    bool onward = kind == INSTRUCTION_SEND_ACTIVATION || kind == INSTRUCTION_RECEIVE_GRADIENT;
    return (stage + (onward ? 1 : play->shape.stages - 1)) % play->shape.stages;
}

// As in NCCL, a send meets whichever receive its peer has posted for this rank: there are no tags.
static bool try_send(Play *play, int stage, int index) {
    Rank *rank = &play->ranks[stage];
    const Instruction *send = &rank->schedule.instructions[rank->next + index];
    int other = peer_of(play, stage, send->kind);
    Rank *peer = &play->ranks[other];
    for (int i = 0; i < group_size(peer); i++) {
        const Instruction *receive = &peer->schedule.instructions[peer->next + i];
        bool is_receive = receive->kind == INSTRUCTION_RECEIVE_ACTIVATION ||
                          receive->kind == INSTRUCTION_RECEIVE_GRADIENT;
        if (peer->matched[i] || !is_receive || peer_of(play, other, receive->kind) != stage)
            continue;
        assert_int_equal(receive->kind, send->kind + 1);
        assert_int_equal(receive->micro_batch, send->micro_batch);
        assert_int_equal(part_of(play, other, receive) - part_of(play, stage, send),
                         send->kind == INSTRUCTION_SEND_ACTIVATION ? 1 : -1);
        rank->matched[index] = peer->matched[i] = true;
        int64_t time = max_i64(max_i64(rank->time, rank->last_group_time),
                               max_i64(peer->time, peer->last_group_time));
        rank->group_time = max_i64(rank->group_time, time);
        peer->group_time = max_i64(peer->group_time, time);
        return true;
    }
    return false;
}

static bool try_to_advance(Play *play, int stage) {
    Rank *rank = &play->ranks[stage];
    const Instruction *next = rank->schedule.instructions + rank->next;
    int size = group_size(rank);
    if (rank->next == rank->schedule.count)
        return false;
    if (size == 0) {
        apply(play, stage, next);
        if (next->kind != INSTRUCTION_WEIGHT_GRADIENTS)
            rank->time = max_i64(rank->time, rank->slots[next->chunk][next->slot].time);
        rank->time += cost_of(play, stage, next->kind);
        rank->next++;
        return true;
    }
    bool moved = false, complete = true;
    for (int i = 0; i < size; i++) {
        bool is_send = next[i].kind == INSTRUCTION_SEND_ACTIVATION ||
                       next[i].kind == INSTRUCTION_SEND_GRADIENT;
        moved |= is_send && !rank->matched[i] && try_send(play, stage, i);
        complete &= rank->matched[i];
    }
    for (int i = 0; complete && i < size; i++) {
        for (int j = 0; j < i; j++)
            assert_true(next[i].chunk != next[j].chunk || next[i].slot != next[j].slot);
        apply(play, stage, &next[i]);
        rank->matched[i] = false;
        rank->slots[next[i].chunk][next[i].slot].time = rank->last_group_time = rank->group_time;
        rank->time = play->shape.overlapped ? rank->time : rank->group_time;
        rank->next++;
    }
    return moved || complete;
}

// Returns when the last rank finishes.
static int64_t play_unevenly(PipelineShape shape, Costs costs, Costs last_costs) {
    Play play = {shape, costs, last_costs, memory_new(shape.stages, sizeof(Rank))};
    for (int stage = 0; stage < shape.stages; stage++)
        play.ranks[stage].schedule = schedule_create(shape, stage);
    for (bool moved = true; moved;) {
        moved = false;
        for (int stage = 0; stage < shape.stages; stage++)
            while (try_to_advance(&play, stage))
                moved = true;
    }
    int64_t end = 0;
    for (Rank *rank = play.ranks; rank < play.ranks + shape.stages; rank++) {
        if (rank->next < rank->schedule.count)
            fail_msg("deadlock: %d stages, %d chunks, %d micro-batches", shape.stages, shape.chunks,
                     shape.micro_batches);
        for (int chunk = 0; chunk < shape.chunks; chunk++) {
            assert_int_equal(rank->forwards[chunk], shape.micro_batches);
            assert_int_equal(rank->backwards[chunk], shape.training ? shape.micro_batches : 0);
        }
        assert_int_equal(rank->weights, defers(&play, rank - play.ranks) * shape.micro_batches);
        end = max_i64(end, rank->time);
        schedule_free(&rank->schedule);
    }
    free(play.ranks);
    return end;
}

static int64_t play_out(PipelineShape shape, int backward_cost) {
    return play_unevenly(shape, (Costs){1, backward_cost}, (Costs){1, backward_cost});
}

// The textbook's bubble is stages - 1 passes of one chunk, forward and backward. Interleaving
// reaches it when the micro-batches fill whole rounds, and otherwise does no worse than if they
// did.
static void check(PipelineShape shape, int backward_cost) {
    bool exact = shape.chunks == 1 || shape.micro_batches % shape.stages == 0;
    int64_t rounded = exact ? shape.micro_batches : round_up(shape.micro_batches, shape.stages);
    int64_t textbook =
        (rounded * shape.chunks + shape.stages - 1) * (1 + shape.training * backward_cost);
    int64_t time = play_out(shape, backward_cost);
    if (exact ? time != textbook : time > textbook)
        fail_msg("%d stages, %d chunks, %d micro-batches, backward cost %d: took %d, not %d",
                 shape.stages, shape.chunks, shape.micro_batches, shape.training * backward_cost,
                 (int)time, (int)textbook);
}

UNIT_TEST(every_small_schedule_is_complete_free_of_deadlock_and_has_the_textbook_bubble) {
    for (int stages = 1; stages <= 6; stages++)
        for (int chunks = 1; chunks <= (stages > 1 ? MAX_CHUNKS : 1); chunks++)
            for (int micro_batches = 1; micro_batches <= 3 * stages + 1; micro_batches++)
                for (int cost = 0; cost <= 2; cost++)
                    check((PipelineShape){stages, chunks, micro_batches, cost > 0}, cost);
}

UNIT_TEST(so_are_random_ones_of_up_to_64_stages) {
    for (uint64_t trial = 0; trial < 24; trial++) {
        uint64_t key = random_at(2024, trial);
        int stages = trial < 4 ? MAX_STAGES : 2 + random_at(key, 0) % (MAX_STAGES - 1);
        int micro_batches =
            trial % 2 ? 1 + random_at(key, 1) % (2 * stages) : stages * (1 + random_at(key, 1) % 2);
        int chunks = 1 + (trial / 2 + trial / 8) % MAX_CHUNKS;
        check((PipelineShape){stages, chunks, micro_batches, trial % 5 != 4}, 2);
    }
}

// Its transfers are in the background, but must be in an order that could block. Receiving early
// takes one more slot at most.
UNIT_TEST(so_is_an_overlapped_one_complete_and_free_of_deadlock) {
    for (int stages = 2; stages <= 6; stages++) {
        for (int chunks = 0; chunks <= MAX_CHUNKS; chunks++) { // 0 is ZB-H1
            for (int count = 1; count <= 3 * stages + 1; count++) {
                for (int cost = 0; cost <= 2; cost += 2) {
                    PipelineShape blocking = {stages, chunks ? chunks : 1, count, cost > 0,
                                              !chunks && cost};
                    PipelineShape shape = blocking;
                    shape.overlapped = true;
                    play_out(shape, cost);
                    for (int stage = 0; stage < stages; stage++) {
                        Schedule ours = schedule_create(shape, stage),
                                 theirs = schedule_create(blocking, stage);
                        for (int chunk = 0; chunk < shape.chunks; chunk++)
                            assert_true(ours.slots[chunk] <= theirs.slots[chunk] + 1);
                        schedule_free(&ours);
                        schedule_free(&theirs);
                    }
                }
            }
        }
    }
}

static int slots_of(PipelineShape shape, int stage) {
    Schedule schedule = schedule_create(shape, stage);
    int slots = schedule.slots[0];
    schedule_free(&schedule);
    return slots;
}

// A run takes its slots for the largest batch, and a plan for three rounds of micro-batches.
UNIT_TEST(an_eager_one_has_the_same_bubble_and_about_one_more_slot) {
    for (int stages = 2; stages <= 6; stages++) {
        for (int count = 1; count <= 4 * stages; count++) {
            for (int zero_bubble = 0; zero_bubble <= 1; zero_bubble++) {
                PipelineShape blocking = {stages, 1, count, true, zero_bubble}, eager = blocking;
                eager.overlapped = eager.eager = true;
                assert_int_equal(play_out(eager, 2), play_out(blocking, 2));
                PipelineShape larger = eager;
                larger.micro_batches = (int)min_i64(count + 1, 3 * (int64_t)stages);
                for (int stage = 0; stage < stages; stage++) {
                    int more = 1 + (zero_bubble && stage == stages - 1);
                    assert_true(slots_of(eager, stage) <= slots_of(blocking, stage) + more);
                    assert_true(slots_of(eager, stage) <= slots_of(larger, stage));
                }
            }
        }
    }
}

// The output layer's work is all in the backward pass. The first stage alone has 16 * 30 to do.
UNIT_TEST(an_eager_first_stage_hardly_waits_for_a_lighter_last_one) {
    Costs blocks = {10, 20}, head = {2, 25};
    PipelineShape shape = {2, 1, 16, true};
    assert_int_equal(play_unevenly(shape, blocks, head), 480 + 17 + 7);
    shape.overlapped = shape.eager = true;
    assert_int_equal(play_unevenly(shape, blocks, head), 480 + 7);
    shape.zero_bubble = true;
    assert_int_equal(play_unevenly(shape, blocks, head), 480 + 5);
}

// What 1F1B is for. One more than the stages downstream may be waiting to send its gradient.
UNIT_TEST(activations_in_flight_do_not_grow_with_the_batch) {
    for (int stage = 0; stage < 8; stage++) {
        Schedule schedule = schedule_create((PipelineShape){8, 1, 100, true}, stage);
        assert_in_range(schedule.slots[0], 8 - stage, 8 - stage + (stage > 0));
        schedule_free(&schedule);
    }
}

// The paper's bubble is (stages - 1) * (forward + input half - weight half): a third of 1F1B's.
UNIT_TEST(zb_h1_has_the_bubble_of_its_paper_and_no_more_in_flight_than_the_first_stage) {
    for (int stages = 2; stages <= MAX_STAGES; stages *= 2) {
        PipelineShape shape = {stages, 1, 2 * stages + 1, true, true};
        assert_int_equal(play_out(shape, 2), 3 * shape.micro_batches + stages - 1);
        for (int stage = 0; stage < stages; stage++) {
            Schedule schedule = schedule_create(shape, stage);
            assert_int_equal(schedule.slots[0], stages);
            schedule_free(&schedule);
        }
    }
}

UNIT_TEST(the_bubble_that_plan_shows_is_the_one_played_out) {
    for (int stages = 2; stages <= 6; stages++) {
        for (int count = 1; count <= 3 * stages; count++) {
            for (int zero_bubble = 0; zero_bubble <= 1; zero_bubble++) {
                PipelineShape shape = {stages, 1, count, true, zero_bubble};
                assert_float_equal(schedule_bubble(shape),
                                   1 - 3.0 * count / (double)play_out(shape, 2), 1e-6);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            every_small_schedule_is_complete_free_of_deadlock_and_has_the_textbook_bubble),
        cmocka_unit_test(so_are_random_ones_of_up_to_64_stages),
        cmocka_unit_test(so_is_an_overlapped_one_complete_and_free_of_deadlock),
        cmocka_unit_test(an_eager_one_has_the_same_bubble_and_about_one_more_slot),
        cmocka_unit_test(an_eager_first_stage_hardly_waits_for_a_lighter_last_one),
        cmocka_unit_test(activations_in_flight_do_not_grow_with_the_batch),
        cmocka_unit_test(
            zb_h1_has_the_bubble_of_its_paper_and_no_more_in_flight_than_the_first_stage),
        cmocka_unit_test(the_bubble_that_plan_shows_is_the_one_played_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
