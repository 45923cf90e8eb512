// The tiles of positions that a block's own positions meet: keys for its queries, or queries for
// its keys. Each walk offers, after next() has returned true:
//   position(index)  for the tile's column `index`; those from `count` on hold nothing to be seen
//   query(q), key(k) this thread's PATCH queries and keys; cell(patch, q, k) is where two meet
//   sees(q, k)       whether that query sees that key
//   busy             false if no cell of this warp does, which spares the warp its arithmetic
// Every thread of the block finds the same tiles, with no barrier.
#ifndef NEOX_BACKEND_CUDA_KERNELS_ATTENTION_WALK_CUH
#define NEOX_BACKEND_CUDA_KERNELS_ATTENTION_WALK_CUH

#include "backend/cuda/kernels/attention_tiles.cuh"
#include "backend/heads.h"

enum Owner {
    BY_QUERIES,
    BY_KEYS
};

// The positions of one head of one sample that a block owns: TILE of them, or to the sample's end.
struct Share {
    int64_t first_token; // of the sample
    int head, length, first;

    DEVICE int end() const {
        return first + TILE < length ? first + TILE : length;
    }

    DEVICE bool occupies_this_warp() const {
        return first + int(threadIdx.x) / WARP * WARP_ROWS < length;
    }
};

template <Owner OWNER> struct Walk {
    Share own;
    int count = 0;
    bool busy = false;
    int first_column = 0; // the position of this thread's

    DEVICE explicit Walk(Share share) : own(share) {
    }

    DEVICE int query(int q) const {
        return (OWNER == BY_QUERIES ? own.first + patch_row(0) : first_column) + q;
    }

    DEVICE int key(int k) const {
        return (OWNER == BY_QUERIES ? first_column : own.first + patch_row(0)) + k;
    }

    static DEVICE float &cell(Patch &patch, int q, int k) {
        return OWNER == BY_QUERIES ? patch.at[q][k] : patch.at[k][q];
    }
};

// With no mask but the causal one.
template <Owner OWNER> struct CausalWalk : Walk<OWNER> {
    using Base = Walk<OWNER>;
    using Base::own, Base::count, Base::busy, Base::first_column, Base::query, Base::key;
    int first;

    DEVICE CausalWalk(const AttentionMask &, Share share)
        : Base(share), first(OWNER == BY_QUERIES ? 0 : share.first) {
        busy = own.occupies_this_warp();
    }

    DEVICE bool next() {
        first += count;
        first_column = first + patch_column(0);
        int left = (OWNER == BY_QUERIES ? own.end() : own.length) - first;
        count = left < TILE ? left : TILE;
        return count > 0;
    }

    DEVICE int position(int index) const {
        return first + index;
    }

    DEVICE bool sees(int q, int k) const {
        return key(k) <= query(q) && query(q) < own.length;
    }
};

constexpr int STRIP = 16, STRIPS = TILE / STRIP;

// With any mask. A tile is gathered from strips of neighbouring positions, and a strip that none of
// the block's positions meets is never read. The lanes of a warp each try a strip, and then vote.
template <Owner OWNER> struct MaskedWalk : Walk<OWNER> {
    using Base = Walk<OWNER>;
    using Base::own, Base::count, Base::busy, Base::first_column, Base::query, Base::key;
    const AttentionMask &mask;
    int untried, end;     // the positions that are still to be voted on
    unsigned waiting = 0; // of the WARP strips before `untried`, those met but not yet gathered
    int strips[STRIPS] = {};
    unsigned seen = 0; // a bit for each cell

    DEVICE MaskedWalk(const AttentionMask &mask, Share share) : Base(share), mask(mask) {
        int64_t reach = mask.window ? own.end() + mask.window : own.length;
        untried = OWNER == BY_QUERIES ? first_key(own.first) / STRIP * STRIP : own.first;
        end = OWNER == BY_QUERIES ? own.end() : reach < own.length ? int(reach) : own.length;
    }

    DEVICE int first_key(int query) const {
        return int(mask_first_key(&mask, own.first_token + query, query));
    }

    // False only if none of these queries sees any of these keys.
    DEVICE bool may_see(int first_query, int query_end, int key_begin, int key_end) const {
        if (first_key(first_query) >= key_end)
            return false;
        if (!mask.layout.address)
            return true;
        int size = int(mask.block_size), first_block = key_begin / size;
        bool allowed = false;
        UNROLL_NONE for (int at = first_query / size * size; at < query_end; at += size) {
            const uint8_t *row = mask_layout_row(&mask, own.head, at);
            UNROLL_NONE for (int block = first_block; block * size < key_end; block++) {
                allowed |= row[block] != 0;
            }
        }
        return allowed;
    }

    // Where the next strip that is met begins, or the length.
    DEVICE int next_strip() {
        for (; !waiting && untried < end; untried += WARP * STRIP) {
            int first = untried + int(threadIdx.x) % WARP * STRIP;
            int strip_end = first + STRIP < end ? first + STRIP : end;
            bool met = first < end &&
                       (OWNER == BY_QUERIES ? may_see(own.first, own.end(), first, strip_end)
                                            : may_see(first, strip_end, own.first, own.end()));
            waiting = __ballot_sync(WHOLE_WARP, met);
        }
        if (!waiting)
            return own.length;
        int first = untried - (WARP + 1 - __ffs(waiting)) * STRIP;
        waiting &= waiting - 1;
        count += STRIP;
        return first;
    }

    // A bit for each of this thread's keys.
    DEVICE unsigned seen_by(int position) const {
        if (position >= own.length)
            return 0;
        const uint8_t *row =
            mask.layout.address ? mask_layout_row(&mask, own.head, position) : nullptr;
        int first = first_key(position);
        unsigned bits = 0;
        UNROLL for (int k = 0; k < PATCH; k++) {
            if (first <= key(k) && key(k) <= position &&
                (!row || row[key(k) / int(mask.block_size)]))
                bits |= 1U << k;
        }
        return bits;
    }

    DEVICE bool next() {
        count = 0;
        UNROLL_NONE for (int taken = 0; taken < STRIPS; taken++) {
            UNROLL for (int strip = 1; strip < STRIPS; strip++) {
                strips[strip - 1] = strips[strip];
            }
            strips[STRIPS - 1] = next_strip();
        }
        if (count == 0)
            return false;
        first_column = position(patch_column(0));
        seen = 0;
        UNROLL_NONE for (int q = 0; q < PATCH; q++) {
            seen |= seen_by(query(q)) << q * PATCH;
        }
        busy = __ballot_sync(WHOLE_WARP, seen != 0) != 0;
        return true;
    }

    // Indexing `strips` by a variable would move it from registers to the stack.
    DEVICE int position(int index) const {
        int first = strips[0];
        UNROLL for (int strip = 1; strip < STRIPS; strip++) {
            first = index >= strip * STRIP ? strips[strip] : first;
        }
        return first + index % STRIP;
    }

    DEVICE bool sees(int q, int k) const {
        return seen >> (q * PATCH + k) & 1;
    }
};

#endif
