// The norm of queries and keys. Each direction sums first, so that ranks can add up their sums, and
// then writes. A "vector" here is one head's query or key; the queries are counted first.
#include "backend/cpu/kernels/normalize.h"
#include "backend/heads.h"

// The queries, or the keys.
typedef struct {
    const HeadNormParameters *parameters;
    int64_t first_vector, width;
    float count;                    // of the elements that are normalized together
    float *weight_sums, *bias_sums; // partial sums, of that width
} Part;

typedef struct {
    const HeadNorm *operation;
    int64_t vectors, size;
    Tensor sums; // two for each vector, or across heads for each part
    Part parts[2];
} Work;

static bool shares_parameters(const HeadNorm *operation) {
    Tensor weight = operation->query.weight.value;
    return tensor_present(weight) && weight.address == operation->key.weight.value.address;
}

static Part carve_part(const HeadNorm *operation, bool is_key, float **scratch) {
    const Heads *qkv = &operation->qkv;
    int64_t width = (is_key ? qkv->key_heads : qkv->heads) * qkv->head_size;
    int64_t partial = partial_sum_rows(operation->output) * width;
    Part part = {.parameters = is_key ? &operation->key : &operation->query,
                 .first_vector = is_key ? qkv->heads : 0,
                 .width = width,
                 .count = operation->across_heads ? width * operation->ranks : qkv->head_size,
                 .weight_sums = *scratch,
                 .bias_sums = *scratch + partial};
    if (!shares_parameters(operation))
        *scratch += 2 * partial;
    return part;
}

static Work lay_out(Backend *backend, const HeadNorm *operation) {
    const Heads *qkv = &operation->qkv;
    Work work = {operation, qkv->heads + qkv->key_heads, qkv->head_size};
    work.sums = (Tensor){.dtype = DTYPE_F32,
                         .rows = operation->output.rows,
                         .columns = 2 * (operation->across_heads ? 2 : work.vectors)};
    int64_t partial = partial_sum_rows(operation->output) * work.vectors * work.size;
    float *scratch = scratch_claim(backend, tensor_elements(work.sums) + 2 * partial, 0).shared;
    work.sums.address = (uintptr_t)scratch;
    scratch += tensor_elements(work.sums);
    for (int is_key = 0; is_key < 2; is_key++)
        work.parts[is_key] = carve_part(operation, is_key, &scratch);
    return work;
}

static const Part *part_of(const Work *work, int64_t vector) {
    return &work->parts[vector >= work->operation->qkv.heads];
}

static float *vector_in(const Work *work, Tensor packed, int64_t token, int64_t vector) {
    return row_of(packed, token) + query_or_key_column(&work->operation->qkv, vector);
}

static float *sums_of(const Work *work, int64_t token, int64_t vector) {
    int64_t pool = work->operation->across_heads ? part_of(work, vector) - work->parts : vector;
    return row_of(work->sums, token) + 2 * pool;
}

static Affine affine_of(const Work *work, int64_t vector) {
    const Part *part = part_of(work, vector);
    Tensor weight = part->parameters->weight.value;
    bool by_head = tensor_elements(weight) > work->size;
    return (Affine){.weight = weight,
                    .bias = part->parameters->bias.value,
                    .weight_offset = work->operation->weight_offset,
                    .first = by_head ? (vector - part->first_vector) * work->size : 0};
}

static void sum_inputs(const void *context, Range rows, int thread) {
    (void)thread;
    const Work *work = context;
    clear_floats(row_of(work->sums, rows.first), rows.count * work->sums.columns);
    for (int64_t token = rows.first; token < rows.end; token++) {
        for (int64_t vector = 0; vector < work->vectors; vector++) {
            const float *input = vector_in(work, work->operation->qkv.packed.value, token, vector);
            Vector total = splat(0);
            for (int64_t i = 0; i < work->size; i += LANES)
                total += load_some(input + i, work->size - i);
            float *sums = sums_of(work, token, vector);
            sums[0] += sum_lanes(total);
            sums[1] += dot(input, input, work->size);
        }
    }
}

static void write_outputs(const void *context, Range rows, int thread) {
    (void)thread;
    const Work *work = context;
    const HeadNorm *operation = work->operation;
    Tensor input = operation->qkv.packed.value;
    for (int64_t token = rows.first; token < rows.end; token++) {
        memcpy(row_of(operation->output, token), row_of(input, token),
               input.columns * sizeof(float));
        for (int64_t vector = 0; vector < work->vectors; vector++) {
            const float *sums = sums_of(work, token, vector);
            float *statistics = row_of(operation->statistics, token) + 2 * vector;
            float count = part_of(work, vector)->count;
            statistics[0] = operation->normalizer == NORMALIZER_STANDARD ? sums[0] / count : 0;
            statistics[1] =
                normalizer_scale(operation->normalizer, fmaxf(0, sums[1] - statistics[0] * sums[0]),
                                 count, operation->epsilon);
            write_normalized(vector_in(work, operation->output, token, vector),
                             vector_in(work, input, token, vector), work->size, statistics,
                             affine_of(work, vector));
        }
    }
}

// Leaves the gradient of the normalized values in place of the output's.
static void sum_gradient(const Work *work, int64_t token, int64_t vector) {
    const HeadNorm *operation = work->operation;
    const float *input = vector_in(work, operation->qkv.packed.value, token, vector);
    const float *statistics = row_of(operation->statistics, token) + 2 * vector;
    float *gradients = vector_in(work, operation->qkv.packed.gradient, token, vector);
    const Part *part = part_of(work, vector);
    Affine affine = affine_of(work, vector);
    int64_t first = token / ROWS_PER_SUM * part->width + (vector - part->first_vector) * work->size;
    Vector total = splat(0), correlation = splat(0);
    for (int64_t i = 0; i < work->size; i += LANES) {
        int64_t left = work->size - i;
        Vector normalized = (load_some(input + i, left) - statistics[0]) * statistics[1];
        Vector gradient = load_some(gradients + i, left);
        add_some(part->weight_sums + first + i, gradient * normalized, left);
        add_some(part->bias_sums + first + i, gradient, left);
        gradient *= weight_at(&affine, i, left);
        store_some(gradients + i, gradient, left);
        total += gradient;
        correlation += gradient * normalized;
    }
    float *sums = sums_of(work, token, vector);
    sums[0] += sum_lanes(total);
    sums[1] += sum_lanes(correlation);
}

static void sum_gradients(const void *context, Range rows, int thread) {
    (void)thread;
    const Work *work = context;
    clear_floats(row_of(work->sums, rows.first), rows.count * work->sums.columns);
    for (int64_t token = rows.first; token < rows.end; token++) {
        for (const Part *part = work->parts; part < work->parts + 2; part++) {
            open_partial_sums(part->weight_sums, token, part->width);
            open_partial_sums(part->bias_sums, token, part->width);
        }
        for (int64_t vector = 0; vector < work->vectors; vector++)
            sum_gradient(work, token, vector);
    }
}

static void write_gradients(const void *context, Range rows, int thread) {
    (void)thread;
    const Work *work = context;
    const HeadNorm *operation = work->operation;
    for (int64_t token = rows.first; token < rows.end; token++) {
        for (int64_t vector = 0; vector < work->vectors; vector++) {
            const float *input = vector_in(work, operation->qkv.packed.value, token, vector);
            const float *statistics = row_of(operation->statistics, token) + 2 * vector;
            const float *sums = sums_of(work, token, vector);
            float *gradients = vector_in(work, operation->qkv.packed.gradient, token, vector);
            NormalizerPull pull =
                normalizer_pull(operation->normalizer, sums[0], sums[1],
                                part_of(work, vector)->count, statistics[1], operation->epsilon);
            for (int64_t i = 0; i < work->size; i += LANES) {
                int64_t left = work->size - i;
                Vector normalized = (load_some(input + i, left) - statistics[0]) * statistics[1];
                Vector gradient =
                    load_some(gradients + i, left) - pull.offset - normalized * pull.slope;
                store_some(gradients + i, gradient * statistics[1], left);
            }
        }
    }
}

static void sum_then_write(Backend *backend, const Work *work, RangeFunction *sum,
                           RangeFunction *write) {
    Items rows = row_groups_of(work->operation->output);
    run_ranges(backend, rows, sum, work);
    if (work->operation->across_heads && work->operation->ranks > 1)
        work->operation->all_reduce(work->operation->context, work->sums);
    run_ranges(backend, rows, write, work);
}

void KERNEL(head_norm_forward)(Backend *backend, const HeadNorm *operation) {
    Work work = lay_out(backend, operation);
    sum_then_write(backend, &work, sum_inputs, write_outputs);
}

void KERNEL(head_norm_backward)(Backend *backend, const HeadNorm *operation) {
    Work work = lay_out(backend, operation);
    sum_then_write(backend, &work, sum_gradients, write_gradients);
    int64_t groups = partial_sum_rows(work.sums);
    ColumnSums sums[4];
    for (int i = 0; i < 2; i++) {
        const Part *part = &work.parts[i];
        sums[2 * i] = parameter_sums(part->parameters->weight.gradient, part->weight_sums, groups,
                                     part->width);
        sums[2 * i + 1] =
            parameter_sums(part->parameters->bias.gradient, part->bias_sums, groups, part->width);
    }
    add_several_column_sums(backend, sums, shares_parameters(operation) ? 2 : 4);
}
