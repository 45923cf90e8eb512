// The shape of a tensor in a file, and spans of its indices.
#ifndef NEOX_CHECKPOINT_FORMATS_SHAPE_H
#define NEOX_CHECKPOINT_FORMATS_SHAPE_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "model/parameters.h"

enum {
    SHAPE_MAX_DIMENSIONS = 8
};

// Far beyond any tensor, and small enough that sizes in bytes, and their sums, cannot overflow.
#define SHAPE_MAX_ELEMENTS (INT64_C(1) << 48)

typedef struct {
    int dimensions;
    int64_t sizes[SHAPE_MAX_DIMENSIONS];
} Shape;

Shape shape_of_parameter(const Parameter *parameter);
int64_t parameter_row_width(const Parameter *parameter); // its elements at one index of axis 0
int64_t shape_elements(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);

// False unless `json` is a list of sizes within the limits above.
bool shape_from_json(const json_t *json, Shape *shape);
json_t *shape_to_json(const Shape *shape);

// "[50304, 128]", by value, for use inside one call.
typedef struct {
    char text[SHAPE_MAX_DIMENSIONS * 20];
} ShapeLabel;

ShapeLabel shape_label(const Shape *shape);

// False unless `json` is [begin, end] with 0 <= begin <= end.
bool span_from_json(const json_t *json, Span *span);
json_t *span_to_json(Span span);

#endif
