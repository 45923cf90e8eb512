// Muon's other two operations are beside `update`, in dense.c.
#include "backend/conformance/formulas.h"

// left * right, or transpose(left) * right. The caller frees it.
static Tensor matmul(Tensor left, bool transposes, Tensor right) {
    Tensor result = {0, DTYPE_F64, transposes ? left.columns : left.rows, right.columns};
    result.address = (uintptr_t)memory_new(tensor_elements(result), sizeof(double));
    EACH(row, result.rows)
        EACH(i, right.rows)
            EACH(column, result.columns)
                AT(result, row, column) +=
                    (transposes ? AT(left, i, row) : AT(left, row, i)) * AT(right, i, column);
    return result;
}

REFERENCE(orthogonalize, Orthogonalize) {
    Tensor x = op->matrix;
    EACH(i, tensor_elements(x))
        AT(x, 0, i) /= fmax(sqrt(AT(op->squares, 0, 0)), NEWTON_SCHULZ_LEAST_NORM);
    EACH(step, op->steps) {
        Tensor gram = matmul(x, true, x);
        Tensor cubic = matmul(x, false, gram), quintic = matmul(cubic, false, gram);
        EACH(i, tensor_elements(x))
            AT(x, 0, i) = NEWTON_SCHULZ_A * AT(x, 0, i) + NEWTON_SCHULZ_B * AT(cubic, 0, i) +
                          NEWTON_SCHULZ_C * AT(quintic, 0, i);
        free((void *)gram.address);
        free((void *)cubic.address);
        free((void *)quintic.address);
    }
}
