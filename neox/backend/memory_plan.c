#include "backend/memory_plan.h"

#include "backend/backend.h"
#include "base/text.h"

MemoryPlan memory_plan_dry(void) {
    return (MemoryPlan){.base = BACKEND_ALIGNMENT};
}

MemoryPlan memory_plan_over(Tensor block) {
    return (MemoryPlan){.base = block.address};
}

Tensor memory_plan_take(MemoryPlan *plan, MemoryUse use, DType dtype, int64_t rows,
                        int64_t columns) {
    // An absurd config saturates here, and is then refused for its size rather than overflowing.
    const int64_t absurd = INT64_C(1) << 61;
    Tensor tensor = {plan->base + (uintptr_t)plan->total, dtype, rows, columns};
    bool sane = (double)rows * (double)columns * (double)dtype_size(dtype) < (double)absurd;
    int64_t bytes = sane ? round_up(tensor_bytes(tensor), BACKEND_ALIGNMENT) : absurd;
    plan->bytes[use] = min_i64(plan->bytes[use] + bytes, absurd);
    plan->total = min_i64(plan->total + bytes, absurd);
    return tensor;
}

char *memory_plan_describe(const MemoryPlan *plan) {
    static const char *const names[MEMORY_USE_COUNT] = {"weights", "gradients", "optimizer",
                                                        "activations", "scratch"};
    Text text = {0};
    for (int use = 0; use < MEMORY_USE_COUNT; use++)
        text_printf(&text, "%s%s %s", use ? ", " : "", names[use],
                    label_bytes((double)plan->bytes[use]).text);
    return text.data;
}
