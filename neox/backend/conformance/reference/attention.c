#include "backend/conformance/formulas.h"

enum {
    QUERY,
    KEY,
    VALUE
};

// With one head's channels to a row, the row of packed queries, keys and values that is meant.
static int64_t packed_row(const Heads *qkv, int64_t token, int64_t head, int part) {
    int64_t sharers = qkv->heads / qkv->key_heads;
    int64_t first = (token * qkv->key_heads + head / sharers) * (sharers + 2);
    return first + (part == QUERY ? head % sharers : sharers + part - KEY);
}

static Variable by_head(Variable variable, int64_t head_size) {
    variable.value.columns = variable.gradient.columns = head_size;
    return variable;
}

static void rotate(const Rotary *op, Tensor packed, double direction) {
    int64_t pairs = op->table.columns / 2;
    packed.columns = op->qkv.head_size;
    EACH(token, packed.rows)
        EACH(head, op->qkv.heads)
            EACH(part, VALUE)
                EACH(j, part == KEY && head % (op->qkv.heads / op->qkv.key_heads) ? 0 : pairs) {
                    int64_t position = token % op->qkv.sequence_length;
                    double cosine = AT(op->table, position, j);
                    double sine = AT(op->table, position, pairs + j) * direction;
                    double *x = &AT(packed, packed_row(&op->qkv, token, head, part), j);
                    double first = x[0], second = x[pairs];
                    x[0] = first * cosine - second * sine;
                    x[pairs] = second * cosine + first * sine;
                }
}

REFERENCE(rotary_forward, Rotary) {
    rotate(op, op->qkv.packed.value, 1);
}

REFERENCE(rotary_backward, Rotary) {
    rotate(op, op->qkv.packed.gradient, -1);
}

static bool sees(const AttentionMask *mask, int64_t head, int64_t token, int64_t query,
                 int64_t key) {
    if ((mask->window && query - key > mask->window) ||
        key < or_zero(mask->document_starts, token, 0))
        return false;
    int64_t blocks = mask->layout.columns;
    return !blocks ||
           AT(mask->layout, (head * blocks + query / mask->block_size) % mask->layout.rows,
              key / mask->block_size);
}

static int64_t bucket_of(const DistanceBias *bias, int64_t distance) {
    return (int64_t)or_zero(bias->buckets, 0, distance);
}

static double bias_at(const DistanceBias *bias, int64_t head, int64_t distance) {
    return or_zero(bias->table.value, bucket_of(bias, distance), head) * bias->table_scale -
           or_zero(bias->slopes, 0, head) * distance * bias->slope_scale;
}

static void attend(const Attention *op, int64_t token, int64_t head, bool backward) {
    const Heads *qkv = &op->qkv;
    Variable packed = by_head(qkv->packed, qkv->head_size);
    Variable output = by_head(op->output, qkv->head_size);
    int64_t position = token % qkv->sequence_length, first = token - position;
    int64_t query = packed_row(qkv, token, head, QUERY), output_row = token * qkv->heads + head;
    Dropout dropout = op->dropout;
    dropout.key = random_at(dropout.key, op->first_head + head);
    double scale = or_default(op->scoring.scale, 1 / sqrt(qkv->head_size));
    double *weights = memory_new(2 * (position + 1), sizeof *weights),
           *products = weights + position + 1;

    EACH(k, position + 1) {
        weights[k] = -INFINITY;
        if (!sees(&op->mask, head, token, position, k))
            continue;
        products[k] = scale * row_dot(packed.value, query, packed.value,
                                      packed_row(qkv, first + k, head, KEY));
        weights[k] =
            capped(products[k], op->scoring.softcap) + bias_at(&op->bias, head, position - k);
    }
    AT(op->log_sum_exp, token / qkv->sequence_length * qkv->heads + head, position) =
        softmax(weights, position + 1);
    double expected = backward ? row_dot(output.gradient, output_row, output.value, output_row) : 0;
    EACH(k, position + 1) {
        int64_t key = packed_row(qkv, first + k, head, KEY), value = key + 1;
        double kept = weights[k] * dropout_factor(dropout, token, k);
        if (!backward) {
            EACH(i, qkv->head_size)
                AT(output.value, output_row, i) += kept * AT(packed.value, value, i);
            continue;
        }
        EACH(i, qkv->head_size)
            AT(packed.gradient, value, i) += kept * AT(output.gradient, output_row, i);
        double agreement = row_dot(output.gradient, output_row, packed.value, value);
        double gradient = kept * agreement - weights[k] * expected;
        row_dot_backward(packed, query, packed, key,
                         scale * gradient * cap_slope(products[k], op->scoring.softcap));
        add_if_present(op->bias.table.gradient, bucket_of(&op->bias, position - k), head,
                       gradient * op->bias.table_scale);
    }
    free(weights);
}

static void attend_everywhere(const Attention *op, bool backward) {
    set_to_zero(backward ? op->qkv.packed.gradient : op->output.value);
    EACH(token, op->output.value.rows)
        EACH(head, op->qkv.heads)
            attend(op, token, head, backward);
}

REFERENCE(attention_forward, Attention) {
    attend_everywhere(op, false);
}

REFERENCE(attention_backward, Attention) {
    attend_everywhere(op, true);
}

static void attend_to_cache(const CachedAttention *op, int64_t token, int64_t head, bool storing) {
    const Heads *qkv = &op->qkv;
    int64_t size = qkv->head_size, position = (int64_t)AT(op->positions, token, 0);
    int64_t key_head = head / (qkv->heads / qkv->key_heads);
    int64_t first =
        ((int64_t)AT(op->slots, token, 0) * qkv->key_heads + key_head) * qkv->sequence_length;
    Tensor packed = by_head(qkv->packed, size).value;
    if (storing) {
        EACH(i, 2 * size)
            AT(op->cache, first + position, i) = AT(packed, packed_row(qkv, token, head, KEY), i);
        return;
    }
    double *weights = memory_new(position + 1, sizeof *weights);
    EACH(k, position + 1) {
        double product = or_default(op->scoring.scale, 1 / sqrt(size)) *
                         row_dot(packed, packed_row(qkv, token, head, QUERY), op->cache, first + k);
        weights[k] =
            sees(&op->mask, head, token, position, k)
                ? capped(product, op->scoring.softcap) + bias_at(&op->bias, head, position - k)
                : -INFINITY;
    }
    softmax(weights, position + 1);
    EACH(k, position + 1)
        EACH(i, size)
            AT(op->output, token, head * size + i) +=
                weights[k] * AT(op->cache, first + k, size + i);
    free(weights);
}

REFERENCE(cached_attention, CachedAttention) {
    set_to_zero(op->output);
    EACH(round, 2)
        EACH(token, op->output.rows)
            EACH(head, AT(op->slots, token, 0) < 0 ? 0 : op->qkv.heads)
                attend_to_cache(op, token, head, round == 0);
}
