#include "tokenizer/encode/merging.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    POSITION_BITS = 6,
    SHORT_WORD = 1 << POSITION_BITS,
    NO_KEY = NO_RANK << POSITION_BITS,
    FAN_OUT = 16,   // ranks in a cache line
    MAX_LEVELS = 9, // for 2^31 symbols
};

_Static_assert(BPE_GROUP <= 64, "a group's words are the bits of a uint64_t");

// Most pairs have no merge, and the filter says so without a visit to the table. Both outcomes are
// common, so this picks a slot without a branch: the processor can then wait for several at once.
static inline const Merge *first_slot(const Bpe *bpe, size_t hash) {
    static const Merge none = {.rank = NO_RANK};
    const Merge *choices[] = {&none, &bpe->slots[hash / 8]};
    return choices[bpe->filter[hash / 8] >> hash % 8 & 1];
}

// `slot` is the pair's first.
static inline const Merge *settle_slot(const Bpe *bpe, const Merge *slot, int32_t left,
                                       int32_t right) {
    bool is_another = (slot->rank != NO_RANK) & ((slot->left != left) | (slot->right != right));
    return __builtin_expect(is_another, false) ? merge_slot(bpe, left, right) : slot;
}

typedef int32_t Quad __attribute__((vector_size(16), aligned(4), may_alias));

static inline Quad lesser(Quad a, Quad b) {
    Quad is_less = a < b;
    return (a & is_less) | (b & ~is_less);
}

// Of FAN_OUT numbers. As a loop, it would be one chain of comparisons.
static inline int32_t least_of(const int32_t *numbers) {
    const Quad *quads = (const Quad *)numbers;
    Quad least = lesser(lesser(quads[0], quads[1]), lesser(quads[2], quads[3]));
    least = lesser(least, (Quad){least[2], least[3], least[0], least[1]});
    return least[0] < least[1] ? least[0] : least[1];
}

// A short word keeps its symbols where they began, with a bit for each that is still there.
typedef struct {
    int32_t keys[SHORT_WORD]; // the rank of the pair that starts here, and then the position
    int32_t results[SHORT_WORD];
    uint64_t present;
} ShortWord;

typedef struct {
    int32_t left, right; // symbols
    uint32_t hash;       // merge_hash's
    uint16_t word, position;
} Pair;

static inline Pair new_pair(const Bpe *bpe, int32_t left, int32_t right, int word, int position) {
    size_t hash = merge_hash(bpe, left, right);
    __builtin_prefetch(&bpe->filter[hash / 8]);
    return (Pair){left, right, (uint32_t)hash, (uint16_t)word, (uint16_t)position};
}

// In two passes, so that the processor has many visits to the filter and the table under way.
static void look_up(const Bpe *bpe, const Pair *pairs, size_t count, ShortWord *words) {
    const Merge *slots[BPE_GROUP * SHORT_WORD];
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(slots[i] = first_slot(bpe, pairs[i].hash));
    for (size_t i = 0; i < count; i++) {
        Pair pair = pairs[i];
        const Merge *merge = settle_slot(bpe, slots[i], pair.left, pair.right);
        words[pair.word].keys[pair.position] =
            (int32_t)merge->rank << POSITION_BITS | pair.position;
        words[pair.word].results[pair.position] = merge->result;
    }
}

// This and the next list the pairs to look up in the table, from `next` on, and return the end of
// those.
static Pair *open_short(const Bpe *bpe, ShortWord *state, const BpeWord *word, int32_t index,
                        Pair *next) {
    state->present = UINT64_MAX >> (SHORT_WORD - word->count);
    for (size_t first = 0; first < word->count; first += FAN_OUT)
        for (size_t i = 0; i < FAN_OUT; i++)
            state->keys[first + i] = NO_KEY;
    for (int i = 0, last = (int)word->count - 1; i < last; i++) {
        int32_t left = word->ids[i], right = word->ids[i + 1];
        if ((left | right) >= DENSE_IDS) {
            *next++ = new_pair(bpe, left, right, index, i);
            continue;
        }
        DenseMerge merge = bpe->dense[left][right];
        state->keys[i] = (NO_RANK - merge.priority) << POSITION_BITS | i;
        state->results[i] = merge.result;
    }
    return next;
}

// At an end of the word the symbol stands in for its neighbour, and that pair is dropped. A branch
// there could not be predicted.
static inline Pair *merge_pair(const Bpe *bpe, ShortWord *state, int32_t *symbols, int32_t index,
                               int left, Pair *next) {
    uint64_t own = (uint64_t)1 << left;
    uint64_t before = state->present & (own - 1), after = state->present & ~(before | own);
    int32_t result = symbols[left] = state->results[left];
    state->keys[left] = state->keys[__builtin_ctzll(after)] = NO_KEY;
    after &= after - 1;
    state->present = before | own | after;
    int previous = 63 - __builtin_clzll(before | 1);
    *next = new_pair(bpe, symbols[previous], result, index, previous);
    next += before != 0;
    *next = new_pair(bpe, result, symbols[__builtin_ctzll(after | (uint64_t)!after << left)], index,
                     left);
    return next + (after != 0);
}

static inline int32_t best_key(const ShortWord *state, size_t count) {
    int32_t best = least_of(state->keys);
    for (size_t first = FAN_OUT; first < count; first += FAN_OUT)
        best = (int32_t)min_i64(best, least_of(state->keys + first));
    return best;
}

static void close_short(const ShortWord *state, BpeWord *word) {
    size_t kept = 0;
    for (uint64_t present = state->present; present; present &= present - 1)
        word->ids[kept++] = word->ids[__builtin_ctzll(present)];
    word->count = kept;
}

// Each merge of a word waits for the lookups of the one before, and the table seldom stays in a
// core's own cache. So the words take turns, a merge each, and wait for memory together.
static void merge_short(const Bpe *bpe, BpeWord *words, size_t count) {
    ShortWord states[BPE_GROUP];
    Pair pairs[BPE_GROUP * SHORT_WORD], *end = pairs;
    uint64_t open = 0; // a bit for each word that may have more to merge
    for (size_t i = 0; i < count; i++) {
        if (words[i].count < 2 || words[i].count > SHORT_WORD)
            continue;
        end = open_short(bpe, &states[i], &words[i], (int32_t)i, end);
        open |= (uint64_t)1 << i;
    }
    uint64_t opened = open;
    while (open) {
        look_up(bpe, pairs, (size_t)(end - pairs), states);
        end = pairs;
        int32_t best[BPE_GROUP];
        for (uint64_t rest = open; rest; rest &= rest - 1) {
            int i = __builtin_ctzll(rest);
            best[i] = best_key(&states[i], words[i].count);
            open ^= (uint64_t)(best[i] >= NO_KEY) << i;
        }
        for (uint64_t rest = open; rest; rest &= rest - 1) {
            int i = __builtin_ctzll(rest);
            end = merge_pair(bpe, &states[i], words[i].ids, i, best[i] & (SHORT_WORD - 1), end);
        }
    }
    for (; opened; opened &= opened - 1)
        close_short(&states[__builtin_ctzll(opened)], &words[__builtin_ctzll(opened)]);
}

// A long word has a tournament. Level 0 is the rank of the pair that starts at each position, and
// each entry of a higher level is the least of FAN_OUT below it. That takes four bytes a symbol,
// and a merge touches few cache lines, which a heap of pairs cannot match.
typedef struct {
    int32_t *levels[MAX_LEVELS];
    int top; // the level with one entry
} Tournament;

static void set_rank(Tournament *tournament, size_t position, int32_t rank) {
    for (int level = 0; tournament->levels[level][position] != rank; level++) {
        tournament->levels[level][position] = rank;
        if (level == tournament->top)
            return;
        position /= FAN_OUT;
        rank = least_of(tournament->levels[level] + position * FAN_OUT);
    }
}

static size_t find_winner(const Tournament *tournament) {
    int32_t best = tournament->levels[tournament->top][0];
    size_t position = 0;
    for (int level = tournament->top - 1; level >= 0; level--)
        for (position *= FAN_OUT; tournament->levels[level][position] != best;)
            position++;
    return position;
}

static bool open_tournament(Tournament *tournament, size_t count, Error *error) {
    size_t starts[MAX_LEVELS], total = 0;
    for (tournament->top = 0;; tournament->top++) {
        starts[tournament->top] = total;
        total += (size_t)round_up((int64_t)count, FAN_OUT);
        if (count == 1)
            break;
        count = (size_t)divide_up((int64_t)count, FAN_OUT);
    }
    int32_t *ranks = aligned_alloc(FAN_OUT * sizeof *ranks, total * sizeof *ranks);
    if (!ranks)
        return fail_run(error, "not enough memory for a very long word");
    for (size_t i = 0; i < total; i++)
        ranks[i] = NO_RANK;
    for (int level = 0; level <= tournament->top; level++)
        tournament->levels[level] = ranks + starts[level];
    return true;
}

// A symbol that has grown over several positions has minus their number in its second and its last.
static size_t next_symbol(const int32_t *symbols, size_t count, size_t position) {
    bool has_grown = position + 1 < count && symbols[position + 1] < 0;
    return position + (has_grown ? (size_t)-symbols[position + 1] : 1);
}

static size_t previous_symbol(const int32_t *symbols, size_t position) {
    return position - (symbols[position - 1] < 0 ? (size_t)-symbols[position - 1] : 1);
}

static int32_t rank_of(const Bpe *bpe, int32_t left, int32_t right) {
    return (int32_t)settle_slot(bpe, first_slot(bpe, merge_hash(bpe, left, right)), left, right)
        ->rank;
}

static size_t merge_long(const Bpe *bpe, Tournament *tournament, int32_t *symbols, size_t count) {
    for (size_t i = 0; i + 1 < count; i++)
        set_rank(tournament, i, rank_of(bpe, symbols[i], symbols[i + 1]));
    while (tournament->levels[tournament->top][0] != NO_RANK) {
        size_t left = find_winner(tournament), right = next_symbol(symbols, count, left);
        size_t end = next_symbol(symbols, count, right);
        int32_t result = merge_slot(bpe, symbols[left], symbols[right])->result;
        symbols[left] = result;
        symbols[left + 1] = symbols[end - 1] = -(int32_t)(end - left);
        if (left > 0) {
            size_t before = previous_symbol(symbols, left);
            set_rank(tournament, before, rank_of(bpe, symbols[before], result));
        }
        set_rank(tournament, right, NO_RANK);
        set_rank(tournament, left, end < count ? rank_of(bpe, result, symbols[end]) : NO_RANK);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i = next_symbol(symbols, count, i))
        symbols[kept++] = symbols[i];
    return kept;
}

bool merge_words(const Bpe *bpe, BpeWord *words, size_t count, Error *error) {
    if (bpe->merge_count == 0)
        return true;
    merge_short(bpe, words, count);
    for (BpeWord *word = words; word < words + count; word++) {
        if (word->count <= SHORT_WORD)
            continue;
        Tournament tournament;
        if (!open_tournament(&tournament, word->count, error))
            return false;
        word->count = merge_long(bpe, &tournament, word->ids, word->count);
        free(tournament.levels[0]);
    }
    return true;
}
