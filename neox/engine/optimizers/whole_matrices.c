#include "engine/optimizers/whole_matrices.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct MatrixJob {
    const ZeroBucket *bucket;
    const Shard *shard;
} Job;

// The data ranks that hold a bucket: some divide it, and others have the same share.
typedef struct {
    GroupKind dividing, copying;
    Group dividers, copies;
} Holders;

// Job i falls to tensor rank i % tensor.size, of the data rank that `divider_of` and `copy_of`
// name.
typedef struct {
    const WholeMatrices *matrices;
    const Comm *comm;
    const Job *jobs;
    int count;
    Holders holders;
    Group tensor;
} Round;

static Holders holders_of(const Comm *comm, const ZeroBucket *bucket) {
    Group sharers = comm->groups[bucket->sharers], replicas = comm->groups[bucket->replicas];
    if (bucket->stage > 0 || sharers.size == 1)
        return (Holders){bucket->sharers, bucket->replicas, sharers, replicas};
    assert(replicas.size == 1);
    return (Holders){bucket->replicas, bucket->sharers, replicas, sharers};
}

// Those of one group go together, largest first, so that a round's ranks finish together.
static int compare_jobs(const void *left, const void *right) {
    const Job *a = left, *b = right;
    const Parameter *first = a->shard->parameter, *second = b->shard->parameter;
    if (a->bucket->sharers != b->bucket->sharers)
        return a->bucket->sharers < b->bucket->sharers ? -1 : 1;
    if (parameter_elements(first) != parameter_elements(second))
        return parameter_elements(first) > parameter_elements(second) ? -1 : 1;
    return (first > second) - (first < second);
}

WholeMatrices whole_matrices_create(const ZeroState *zero, bool (*chosen)(const Parameter *)) {
    WholeMatrices matrices = {zero, memory_new(zero->shards->shard_count, sizeof(Job))};
    for (int64_t index = 0; index < zero->shards->bucket_count; index++) {
        const Bucket *bucket = zero->buckets[index].bucket;
        for (int i = 0; !bucket->is_frozen && i < bucket->count; i++)
            if (chosen(bucket->shards[i].parameter))
                matrices.jobs[matrices.job_count++] =
                    (Job){&zero->buckets[index], &bucket->shards[i]};
    }
    qsort(matrices.jobs, matrices.job_count, sizeof(Job), compare_jobs);
    return matrices;
}

void whole_matrices_free(WholeMatrices *matrices) {
    free(matrices->jobs);
    *matrices = (WholeMatrices){0};
}

static int64_t period_of(const Parameter *parameter) {
    int64_t period = 0;
    for (int part = 0; part < PARAMETER_MAX_PARTS; part++)
        period += parameter->part_rows[part];
    return period ? period : parameter->shape[0];
}

// How many rows a part has in each period.
static int64_t rows_of(const Parameter *parameter, int part) {
    return parameter->part_rows[0] || part > 0 ? parameter->part_rows[part] : parameter->shape[0];
}

void whole_matrices_place(WholeMatrices *matrices, MemoryPlan *plan) {
    const Comm *comm = zero_comm(matrices->zero);
    int64_t slice = 0, whole = 0, matrix = 0, ranks = comm->groups[GROUP_TENSOR].size;
    for (const Job *job = matrices->jobs; job < matrices->jobs + matrices->job_count; job++) {
        const Parameter *parameter = job->shard->parameter;
        int64_t elements = parameter_elements(parameter);
        assert(parameter->dimensions == 2);
        if (holders_of(comm, job->bucket).dividers.size > 1)
            slice = max_i64(slice, span_length(job->shard->place));
        whole = max_i64(whole, ranks > 1 ? elements : 0);
        for (int part = 0; part < PARAMETER_MAX_PARTS; part++)
            matrix = max_i64(matrix, elements / period_of(parameter) * rows_of(parameter, part));
    }
    matrices->slices = memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F32, ranks, slice);
    matrices->gathered = memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F32, 1, whole);
    matrices->matrix = memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F32, 1, matrix);
    matrices->squares = memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F64, 1, 1);
}

static int divider_of(const Round *round, int job) {
    return job / round->tensor.size % round->holders.dividers.size;
}

static int copy_of(const Round *round, int job) {
    return job / round->tensor.size / round->holders.dividers.size;
}

// Whether it falls to a rank of this tensor group.
static bool is_ours(const Round *round, int job) {
    return divider_of(round, job) == round->holders.dividers.rank &&
           copy_of(round, job) == round->holders.copies.rank;
}

// What this rank keeps of a job's gradient, which may be nothing.
static Tensor kept_piece(const Job *job) {
    const ZeroBucket *bucket = job->bucket;
    return zero_view(bucket, bucket->kept.gradient,
                     span_overlap(job->shard->place, bucket->updated));
}

// Where this tensor rank has all of its slice of a job that is ours.
static Tensor own_slice(const Round *round, int job) {
    if (round->holders.dividers.size == 1)
        return kept_piece(&round->jobs[job]);
    Tensor row = tensor_rows(round->matrices->slices, job % round->tensor.size, 1);
    return tensor_view(row, 0, 1, span_length(round->jobs[job].shard->place));
}

// Where a tensor rank's slice lies once they are gathered. If the parameter is not split, that is
// all of it.
static Tensor gathered_slice(const Round *round, const Parameter *parameter, int rank) {
    bool is_split = parameter->split_axis != SPLIT_AXIS_NONE;
    int64_t length = parameter->shape[parameter_axis(parameter)];
    int64_t across = parameter_elements(parameter) / length;
    Span slice = is_split ? span_share(length, rank, round->tensor.size) : (Span){0, length};
    return tensor_view(round->matrices->gathered, slice.begin * across, 1,
                       span_length(slice) * across);
}

typedef struct {
    Transfer *items;
    int count;
} Transfers;

static Transfers transfers_create(int capacity) {
    return (Transfers){memory_new(capacity, sizeof(Transfer))};
}

static void add(Transfers *transfers, bool is_send, int peer, Tensor tensor) {
    transfers->items[transfers->count++] = (Transfer){is_send, peer, tensor};
}

static void exchange_and_free(const Round *round, GroupKind group, Transfers transfers) {
    comm_wait(round->comm,
              comm_start_exchange(round->comm, group, transfers.items, transfers.count));
    free(transfers.items);
}

// Between the kept pieces and the slices.
static void move_pieces(const Round *round, bool inwards) {
    Group dividers = round->holders.dividers;
    if (dividers.size == 1)
        return;
    Transfers transfers = transfers_create(round->count + round->tensor.size * dividers.size);
    for (int i = 0; i < round->count; i++) {
        const Job *job = &round->jobs[i];
        if (copy_of(round, i) == round->holders.copies.rank)
            add(&transfers, inwards, divider_of(round, i), kept_piece(job));
        for (int peer = 0; is_ours(round, i) && peer < dividers.size; peer++) {
            Span place = job->shard->place;
            Span piece =
                span_overlap(place, span_share(job->bucket->bucket->extent, peer, dividers.size));
            add(&transfers, !inwards, peer,
                tensor_view(own_slice(round, i), piece.begin - place.begin, 1, span_length(piece)));
        }
    }
    exchange_and_free(round, round->holders.dividing, transfers);
}

// Between the slices and where they are gathered.
static void move_slices(const Round *round, bool inwards) {
    Group tensor = round->tensor;
    if (tensor.size == 1)
        return;
    Transfers transfers = transfers_create(2 * tensor.size);
    for (int i = 0; i < round->count; i++) {
        const Parameter *parameter = round->jobs[i].shard->parameter;
        int worker = i % tensor.size;
        bool needs_all = !inwards || parameter->split_axis != SPLIT_AXIS_NONE;
        if (!is_ours(round, i))
            continue;
        if (needs_all || worker == tensor.rank)
            add(&transfers, inwards, worker, own_slice(round, i));
        for (int peer = 0; worker == tensor.rank && peer < tensor.size; peer++)
            if (needs_all || peer == worker)
                add(&transfers, !inwards, peer, gathered_slice(round, parameter, peer));
    }
    exchange_and_free(round, GROUP_TENSOR, transfers);
}

// From the ranks that have the results to the others that keep the same pieces.
static void broadcast_pieces(const Round *round) {
    Group copies = round->holders.copies;
    if (copies.size == 1)
        return;
    int each = round->tensor.size * round->holders.dividers.size;
    Transfers transfers = transfers_create(round->count + each * copies.size);
    for (int i = 0; i < round->count; i++) {
        int source = copy_of(round, i);
        if (source != copies.rank)
            add(&transfers, false, source, kept_piece(&round->jobs[i]));
        for (int peer = 0; source == copies.rank && peer < copies.size; peer++)
            if (peer != source)
                add(&transfers, true, peer, kept_piece(&round->jobs[i]));
    }
    exchange_and_free(round, round->holders.copying, transfers);
}

// A logical matrix, and the gathered parameter that it is a part of.
typedef struct {
    const Parameter *parameter;
    Tensor gathered, matrix;
    int64_t first_row, rows; // in each period
} Part;

// Slices of rows lie as in the whole, but slices of columns must be put side by side.
static void copy_part(const Round *round, Part part, bool inwards, float scale) {
    const Parameter *parameter = part.parameter;
    int64_t height = parameter->shape[0], width = parameter->shape[1],
            period = period_of(parameter);
    int strips = parameter->split_axis == SPLIT_AXIS_SECOND ? round->tensor.size : 1;
    for (int strip = 0; strip < strips; strip++) {
        Span span = span_share(width, strip, strips);
        int64_t columns = span_length(span), first = span.begin * height + part.first_row * columns;
        StridedTensor stored = {tensor_view(part.gathered, first, part.rows, columns),
                                period * columns, columns};
        StridedTensor whole = {tensor_view(part.matrix, span.begin, part.rows, columns),
                               part.rows * width, width};
        Backend *backend = round->comm->backend;
        backend->run->copy(backend, &(Copy){inwards ? whole : stored, inwards ? stored : whole,
                                            height / period, part.rows, columns, scale});
    }
}

static void transform_job(const Round *round, int job, MatrixFunction *function,
                          const OptimizerConfig *config) {
    const WholeMatrices *matrices = round->matrices;
    const Parameter *parameter = round->jobs[job].shard->parameter;
    Backend *backend = round->comm->backend;
    Part part = {parameter, round->tensor.size > 1 ? matrices->gathered : own_slice(round, job)};
    for (int i = 0; i < PARAMETER_MAX_PARTS && rows_of(parameter, i) > 0; i++) {
        part.first_row += part.rows;
        part.rows = rows_of(parameter, i);
        part.matrix =
            tensor_view(matrices->matrix, 0, parameter->shape[0] / period_of(parameter) * part.rows,
                        parameter->shape[1]);
        copy_part(round, part, true, 1);
        backend_clear(backend, matrices->squares);
        backend->run->sum_squares(backend, &(SumSquares){part.matrix, matrices->squares});
        WholeMatrix whole = {part.matrix, matrices->squares,
                             matrices->zero->model->settings.precision};
        copy_part(round, part, false, function(backend, config, whole));
    }
}

// As many of the jobs from `first` on as their holders can take at once.
static Round round_from(const WholeMatrices *matrices, int64_t first) {
    const Comm *comm = zero_comm(matrices->zero);
    const Job *jobs = matrices->jobs + first;
    Round round = {
        matrices, comm, jobs, 0, holders_of(comm, jobs->bucket), comm->groups[GROUP_TENSOR]};
    int workers = round.tensor.size * round.holders.dividers.size * round.holders.copies.size;
    while (round.count < min_i64(workers, matrices->job_count - first) &&
           jobs[round.count].bucket->sharers == jobs->bucket->sharers)
        round.count++;
    return round;
}

void whole_matrices_transform(const WholeMatrices *matrices, MatrixFunction *function,
                              const OptimizerConfig *config) {
    for (int64_t first = 0; first < matrices->job_count;) {
        Round round = round_from(matrices, first);
        move_pieces(&round, true);
        move_slices(&round, true);
        for (int i = round.tensor.rank; i < round.count; i += round.tensor.size)
            if (is_ours(&round, i))
                transform_job(&round, i, function, config);
        move_slices(&round, false);
        move_pieces(&round, false);
        broadcast_pieces(&round);
        first += round.count;
    }
}
