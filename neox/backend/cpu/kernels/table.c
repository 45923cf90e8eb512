#include "backend/cpu/kernels/kernels.h"

#define TABLE_ENTRY(name, Description) .name = KERNEL(name),

const Operations KERNEL(operations) = {BACKEND_OPERATIONS(TABLE_ENTRY)};
