#include "backend/cpu/kernels/kernels.h"
#include "backend/preference.h"

static void sum_sequence(const void *context, int64_t row, int thread) {
    (void)thread;
    const PreferenceLoss *op = context;
    double sum = 0;
    for (int64_t i = 0; i < op->values.columns; i++)
        sum += row_of(op->values, row)[i];
    floats(op->sums)[row] = (float)sum;
}

static void weigh_sequence(const void *context, int64_t row, int thread) {
    (void)thread;
    const PreferenceLoss *op = context;
    PreferenceTerm term = preference_term(op, row);
    floats(op->losses)[row] = term.loss;
    for (int64_t i = 0; i < op->gradient.columns; i++)
        row_of(op->gradient, row)[i] = *floats(op->loss_weight) * op->scale * term.slope;
}

void KERNEL(preference_loss)(Backend *backend, const PreferenceLoss *operation) {
    run_tasks(backend, operation->values.rows, sum_sequence, operation);
    run_tasks(backend, operation->values.rows, weigh_sequence, operation);
}
