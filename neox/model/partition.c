#include "model/partition.h"

#include <math.h>

#include "model/flops.h"

// Every block counts as the average one, and the embedding as nothing.
static int64_t blocks_beside_the_head(const ModelConfig *model, int64_t parts) {
    double head = layer_flops_per_token(model, model->num_layers + 1), least = INFINITY;
    double block = 0;
    for (int64_t layer = 1; layer <= model->num_layers; layer++)
        block += layer_flops_per_token(model, layer);
    block /= (double)model->num_layers;
    int64_t best = 0;
    for (int64_t count = 0; count <= model->num_layers - (parts - 1); count++) {
        double dearest =
            fmax(head + count * block, divide_up(model->num_layers - count, parts - 1) * block);
        if (dearest < least) {
            least = dearest;
            best = count;
        }
    }
    return best;
}

Span partition_layers(const ModelConfig *model, int64_t parts, int64_t part) {
    int64_t end = model->num_layers + 2;
    if (parts == 1)
        return (Span){0, end};
    int64_t earlier = model->num_layers - blocks_beside_the_head(model, parts);
    if (part == parts - 1)
        return (Span){earlier + 1, end};
    Span blocks = span_share(earlier, part, parts - 1);
    return (Span){part == 0 ? 0 : blocks.begin + 1, blocks.end + 1};
}
