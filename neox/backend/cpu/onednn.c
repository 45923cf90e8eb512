#include "backend/cpu/onednn.h"

#ifdef NEOX_ONEDNN
#include <dnnl.h>
#include <stdlib.h>
#include <threads.h>

#include "base/memory.h"

enum {
    LEFT,
    RIGHT,
    RESULT,
    SCRATCHPAD,
    ARGUMENTS
};

typedef struct {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[ARGUMENTS];
} Primitive;

enum {
    HEIGHTS = ONEDNN_MAX_ROWS / ONEDNN_UNIT,
    DEPTHS = ONEDNN_MAX_PAIRS / ONEDNN_UNIT,
    WIDTHS = ONEDNN_MAX_COLUMNS / ONEDNN_PANEL,
    SHAPES = HEIGHTS * DEPTHS * WIDTHS,
};

// What one thread has made.
typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    Primitive by_shape[SHAPES];
} Session;

static tss_t session_key;

static void session_free(void *block) {
    Session *session = block;
    for (Primitive *made = session->by_shape; made < session->by_shape + SHAPES; made++) {
        dnnl_primitive_destroy(made->primitive);
        for (int i = 0; i < ARGUMENTS; i++)
            dnnl_memory_destroy(made->arguments[i].memory);
    }
    dnnl_stream_destroy(session->stream);
    if (session->engine)
        dnnl_engine_destroy(session->engine);
    free(session);
}

static void create_session_key(void) {
    if (tss_create(&session_key, session_free) != thrd_success)
        abort(); // as memory_new does
}

static Session *own_session(void) {
    static once_flag once = ONCE_FLAG_INIT;
    call_once(&once, create_session_key);
    Session *session = tss_get(session_key);
    if (!session && tss_set(session_key, session = memory_new(1, sizeof *session)) != thrd_success)
        abort();
    return session;
}

bool onednn_is_built_in(void) {
    return true;
}

bool onednn_has_amx(void) {
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) ==
           dnnl_cpu_isa_avx512_core_amx;
}

// oneDNN's functions return 0 for success. Its version 3 made descriptors opaque.
static bool describe(const Session *own, OnednnMatmul shape, dnnl_primitive_attr_t attributes,
                     dnnl_primitive_desc_t *description) {
    const dnnl_dims_t sizes[] = {[LEFT] = {shape.rows, 2 * shape.pairs},
                                 [RIGHT] = {2 * shape.pairs, shape.columns},
                                 [RESULT] = {shape.rows, shape.columns}};
    const dnnl_data_type_t types[] = {dnnl_bf16, dnnl_bf16, dnnl_f32};
    const dnnl_format_tag_t layouts[] = {dnnl_ab, dnnl_BA16a64b2a, dnnl_ab};
    dnnl_memory_desc_t operands[RESULT + 1] = {0};
    bool ok = true;
#if DNNL_VERSION_MAJOR >= 3
    for (int i = LEFT; i <= RESULT; i++)
        ok = ok &&
             !dnnl_memory_desc_create_with_tag(&operands[i], 2, sizes[i], types[i], layouts[i]);
    ok = ok &&
         !dnnl_matmul_primitive_desc_create(description, own->engine, operands[LEFT],
                                            operands[RIGHT], NULL, operands[RESULT], attributes);
    for (int i = LEFT; i <= RESULT; i++)
        dnnl_memory_desc_destroy(operands[i]);
    return ok;
#else
    for (int i = LEFT; i <= RESULT; i++)
        ok = ok && !dnnl_memory_desc_init_by_tag(&operands[i], 2, sizes[i], types[i], layouts[i]);
    dnnl_matmul_desc_t matmul;
    return ok &&
           !dnnl_matmul_desc_init(&matmul, &operands[LEFT], &operands[RIGHT], NULL,
                                  &operands[RESULT]) &&
           !dnnl_primitive_desc_create(description, &matmul, attributes, own->engine, NULL);
#endif
}

static bool create(Session *own, Primitive *made, OnednnMatmul shape) {
    static const int names[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t description = NULL;
    // Threads share oneDNN's code for a shape, which is safe only if each has its own scratchpad.
    bool ok = (own->engine || !dnnl_engine_create(&own->engine, dnnl_cpu, 0)) &&
              (own->stream ||
               !dnnl_stream_create(&own->stream, own->engine, dnnl_stream_default_flags)) &&
              !dnnl_primitive_attr_create(&attributes) &&
              !dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) &&
              describe(own, shape, attributes, &description);
    for (int i = 0; ok && i < ARGUMENTS; i++) {
        made->arguments[i].arg = names[i];
        ok = !dnnl_memory_create(
            &made->arguments[i].memory,
            dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, names[i]),
            own->engine,
            // NOLINTNEXTLINE(performance-no-int-to-ptr): oneDNN's own constant
            i == SCRATCHPAD ? DNNL_MEMORY_ALLOCATE : DNNL_MEMORY_NONE);
    }
    ok = ok && !dnnl_primitive_create(&made->primitive, description);
    dnnl_primitive_desc_destroy(description);
    dnnl_primitive_attr_destroy(attributes);
    return ok;
}

static Primitive *primitive_for(Session *own, OnednnMatmul shape) {
    int64_t index = (shape.rows / ONEDNN_UNIT - 1) * DEPTHS + shape.pairs / ONEDNN_UNIT - 1;
    Primitive *made = &own->by_shape[index * WIDTHS + shape.columns / ONEDNN_PANEL - 1];
    return made->primitive || create(own, made, shape) ? made : NULL;
}

bool onednn_multiply(OnednnMatmul matmul) {
    Session *own = own_session();
    Primitive *made = primitive_for(own, matmul);
    const float *operands[] = {
        [LEFT] = matmul.left, [RIGHT] = matmul.right, [RESULT] = matmul.result};
    bool ok = made != NULL;
    for (int i = LEFT; ok && i <= RESULT; i++)
        ok = !dnnl_memory_set_data_handle(made->arguments[i].memory, (void *)operands[i]);
    return ok &&
           !dnnl_primitive_execute(made->primitive, own->stream, ARGUMENTS, made->arguments) &&
           !dnnl_stream_wait(own->stream);
}
#else
bool onednn_is_built_in(void) {
    return false;
}

bool onednn_has_amx(void) {
    return false;
}

bool onednn_multiply(OnednnMatmul matmul) {
    (void)matmul;
    return false;
}
#endif
