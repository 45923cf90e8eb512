#include "data/packing.h"

#include <stdlib.h>

#include "base/memory.h"
#include "data/shuffle.h"

static void list_documents(Packing *packing, DocumentRange range, int64_t epochs) {
    int32_t *next = packing->documents;
    for (int64_t epoch = 0; epoch < epochs; epoch++)
        for (int64_t document = range.first; document < range.end; document++)
            *next++ = (int32_t)document;
}

static void find_starts(Packing *packing) {
    int64_t sample = 0, offset = 0;
    for (int64_t position = 0; sample < packing->sample_count; position++) {
        int64_t length = dataset_length(packing->dataset, packing->documents[position]);
        for (; offset < length && sample < packing->sample_count; offset += packing->seq_length)
            packing->starts[sample++] = (SampleStart){position, offset};
        offset -= length;
    }
}

bool packing_build(Packing *packing, DocumentRange range, int64_t seq_length, int64_t wanted,
                   uint32_t seed, Error *error) {
    *packing = (Packing){range.dataset, seq_length};
    int64_t tokens_wanted;
    if (__builtin_mul_overflow(wanted, seq_length, &tokens_wanted) || tokens_wanted > INT64_MAX / 2)
        return fail_run(error, "not enough memory for the order of %s samples",
                        label_count(wanted).text);
    int64_t epochs = divide_up(tokens_wanted + 1, range.token_count);
    int64_t document_count = range.end - range.first;
    packing->sample_count = (epochs * range.token_count - 1) / seq_length;
    packing->documents = memory_new_large((size_t)epochs, (size_t)document_count * sizeof(int32_t),
                                          "the order of the documents", error);
    packing->starts = memory_new_large((size_t)packing->sample_count, sizeof(SampleStart),
                                       "the order of the samples", error);
    if (!packing->documents || !packing->starts) {
        packing_free(packing);
        return false;
    }
    Twister twister;
    twister_seed(&twister, seed);
    list_documents(packing, range, epochs);
    shuffle(&twister, packing->documents, epochs * document_count, sizeof *packing->documents);
    find_starts(packing);
    shuffle(&twister, packing->starts, packing->sample_count, sizeof *packing->starts);
    return true;
}

void packing_free(Packing *packing) {
    free(packing->documents);
    free(packing->starts);
    *packing = (Packing){0};
}

bool packing_read(const Packing *packing, int64_t item, int32_t *ids, Error *error) {
    if (item >= packing->sample_count) // GPT-NeoX leaves the last sample out of later rounds
        item %= max_i64(packing->sample_count - 1, 1);
    SampleStart at = packing->starts[item];
    for (int64_t filled = 0; filled <= packing->seq_length; at = (SampleStart){at.position + 1}) {
        int64_t document = packing->documents[at.position];
        int64_t count = min_i64(dataset_length(packing->dataset, document) - at.offset,
                                packing->seq_length + 1 - filled);
        if (!dataset_read(packing->dataset, document, at.offset, count, ids + filled, error))
            return false;
        filled += count;
    }
    return true;
}
