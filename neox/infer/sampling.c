#include "infer/sampling.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

int64_t sampling_likeliest(const float *logits, int64_t count) {
    int64_t best = 0;
    for (int64_t id = 1; id < count; id++)
        if (logits[id] > logits[best])
            best = id;
    return best;
}

double sampling_log_probability(const float *logits, int64_t count, int64_t id) {
    float peak = logits[sampling_likeliest(logits, count)];
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += expf(logits[i] - peak);
    return (double)logits[id] - peak - log(total);
}

// A heapsort that goes only as far as it is asked to, since the filters seldom keep many. The ids
// that have been ranked lie after the heap, the likeliest last.
typedef struct {
    const float *logits;
    int32_t *ids;
    int64_t count, in_heap;
} Ranking;

static bool outranks(const Ranking *ranking, int32_t a, int32_t b) {
    return ranking->logits[a] > ranking->logits[b] ||
           (ranking->logits[a] == ranking->logits[b] && a < b);
}

static void sift_down(Ranking *ranking, int64_t place, int32_t id) {
    int32_t *ids = ranking->ids;
    for (int64_t child; (child = 2 * place + 1) < ranking->in_heap; place = child) {
        child += child + 1 < ranking->in_heap && outranks(ranking, ids[child + 1], ids[child]);
        if (outranks(ranking, id, ids[child]))
            break;
        ids[place] = ids[child];
    }
    ids[place] = id;
}

static Ranking ranking_create(const float *logits, int64_t count) {
    Ranking ranking = {.logits = logits,
                       .ids = memory_new(count, sizeof(int32_t)),
                       .count = count,
                       .in_heap = count};
    for (int64_t id = count - 1; id >= 0; id--)
        sift_down(&ranking, id, (int32_t)id);
    return ranking;
}

static int32_t ranked(Ranking *ranking, int64_t rank) {
    while (ranking->count - ranking->in_heap <= rank) {
        int32_t best = ranking->ids[0], last = ranking->ids[--ranking->in_heap];
        sift_down(ranking, 0, last);
        ranking->ids[ranking->in_heap] = best;
    }
    return ranking->ids[ranking->count - 1 - rank];
}

// Leaves the ids that pass the filters at the end of the ranking, and returns how many they are.
static int64_t filter(Ranking *ranking, const Sampling *sampling, double temperature) {
    const float *logits = ranking->logits;
    int64_t kept = ranking->count;
    if (sampling->top_k > 0 && sampling->top_k < kept) {
        float least = logits[ranked(ranking, sampling->top_k - 1)];
        for (kept = sampling->top_k; kept < ranking->count; kept++)
            if (logits[ranked(ranking, kept)] < least)
                break;
    }
    if (sampling->top_p == 0 || sampling->top_p == 1)
        return kept;
    double peak = logits[ranked(ranking, 0)], total = 0;
    for (int64_t i = ranking->count - kept; i < ranking->count; i++)
        total += exp((logits[ranking->ids[i]] - peak) / temperature);
    int64_t taken = 0;
    for (double mass = 0; taken < kept && mass <= sampling->top_p * total; taken++)
        mass += exp((logits[ranked(ranking, taken)] - peak) / temperature);
    return taken;
}

// Each id gets Gumbel noise of its own, and the highest wins. Unlike a walk along the cumulative
// distribution, that is seldom changed by the rounding in which layouts differ.
int64_t sampling_draw(const Sampling *sampling, const float *logits, int64_t count, uint64_t key) {
    if (sampling->temperature == 0 && sampling->top_k == 0 && sampling->top_p == 0)
        return sampling_likeliest(logits, count);
    double temperature = sampling->temperature > 0 ? sampling->temperature : 1, best = -INFINITY;
    Ranking ranking = ranking_create(logits, count);
    int64_t winner = 0;
    for (int64_t i = count - filter(&ranking, sampling, temperature); i < count; i++) {
        int32_t id = ranking.ids[i];
        // A draw below 0.99 makes noise below 4.7, which spares most ids the logarithms.
        double draw = random_uniform(key, id);
        if (draw < 0.99 && logits[id] + temperature * 4.7 < best)
            continue;
        double score = logits[id] - temperature * log(-log(draw));
        if (score > best) {
            best = score;
            winner = id;
        }
    }
    free(ranking.ids);
    return winner;
}
