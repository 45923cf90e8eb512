// The order in which a model's operations run.
#include <string.h>

#include "model/wiring.h"

// Everything that the block's own backward pass needs, which is all but its last product.
static void block_forward_to_activation(Backend *backend, const Block *block) {
    const Operations *run = backend->run;
    run->add_norm_forward(backend, &block->entry);
    run->linear_forward(backend, &block->qkv);
    if (tensor_present(block->rotary.table))
        run->rotary_forward(backend, &block->rotary);
    run->attention_forward(backend, &block->attention);
    run->linear_forward(backend, &block->dense);
    if (tensor_present(block->middle.sum.value))
        run->add_norm_forward(backend, &block->middle);
    run->linear_forward(backend, &block->expand);
    run->bias_activation_forward(backend, &block->activation);
}

static void block_backward(Backend *backend, const Block *block) {
    const Operations *run = backend->run;
    run->linear_backward(backend, &block->contract);
    run->bias_activation_backward(backend, &block->activation);
    run->linear_backward(backend, &block->expand);
    if (tensor_present(block->middle.sum.value))
        run->add_norm_backward(backend, &block->middle);
    run->linear_backward(backend, &block->dense);
    run->attention_backward(backend, &block->attention);
    if (tensor_present(block->rotary.table))
        run->rotary_backward(backend, &block->rotary);
    run->linear_backward(backend, &block->qkv);
    run->add_norm_backward(backend, &block->entry);
}

void model_forward(const Model *model, const MicroBatch *batch) {
    Backend *backend = model->backend;
    Embedding embedding = wire_embedding(model, batch);
    backend->run->embedding_forward(backend, &embedding);
    for (int64_t layer = 1; layer <= model->config->num_layers; layer++) {
        Block block = wire_block(model, batch, layer);
        block_forward_to_activation(backend, &block);
        backend->run->linear_forward(backend, &block.contract);
    }
    Head head = wire_head(model, batch);
    backend->run->add_norm_forward(backend, &head.entry);
    backend->run->output_loss(backend, &head.loss);
}

// Dropout masks are addressed, so this gives the same bits as the first time.
static void recompute(const Model *model, const MicroBatch *batch, int64_t first, int64_t last) {
    for (int64_t layer = first; layer <= last; layer++) {
        Block block = wire_block(model, batch, layer);
        if (layer == first) { // its input was kept, with the branches before it already added
            block.entry.residual = block.entry.sum.value;
            memset(block.entry.branches, 0, sizeof block.entry.branches);
        }
        block_forward_to_activation(model->backend, &block);
        if (layer < last)
            model->backend->run->linear_forward(model->backend, &block.contract);
    }
}

void model_backward(const Model *model, const MicroBatch *batch) {
    Backend *backend = model->backend;
    int64_t blocks = model->config->num_layers, chunk = model_chunk_layers(model->config);
    backend_clear(backend, model->passing.stream_gradient);
    Head head = wire_head(model, batch);
    backend->run->add_norm_backward(backend, &head.entry);
    for (int64_t layer = blocks; layer >= 1; layer--) {
        // The last chunk's activations are still in place.
        if (layer % chunk == 0 && layer < blocks)
            recompute(model, batch, layer - chunk + 1, layer);
        Block block = wire_block(model, batch, layer);
        block_backward(backend, &block);
    }
    Embedding embedding = wire_embedding(model, batch);
    backend->run->embedding_backward(backend, &embedding);
}
