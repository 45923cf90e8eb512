#include "checkpoint/formats/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

Shape shape_of_parameter(const Parameter *parameter) {
    Shape shape = {.dimensions = parameter->dimensions};
    memcpy(shape.sizes, parameter->shape, (size_t)shape.dimensions * sizeof *shape.sizes);
    return shape;
}

int64_t parameter_row_width(const Parameter *parameter) {
    return parameter_elements(parameter) / parameter->shape[0];
}

int64_t shape_elements(const Shape *shape) {
    int64_t elements = 1;
    for (int i = 0; i < shape->dimensions; i++)
        elements *= shape->sizes[i];
    return elements;
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->dimensions == b->dimensions &&
           memcmp(a->sizes, b->sizes, (size_t)a->dimensions * sizeof *a->sizes) == 0;
}

// The value of a whole number that is not negative, or else a negative one.
static int64_t natural_at(const json_t *list, size_t index) {
    const json_t *item = json_array_get(list, index);
    return json_is_integer(item) ? json_integer_value(item) : -1;
}

bool shape_from_json(const json_t *json, Shape *shape) {
    if (!json_is_array(json) || json_array_size(json) > SHAPE_MAX_DIMENSIONS)
        return false;
    *shape = (Shape){.dimensions = (int)json_array_size(json)};
    int64_t room = SHAPE_MAX_ELEMENTS;
    for (int i = 0; i < shape->dimensions; i++) {
        shape->sizes[i] = natural_at(json, (size_t)i);
        if (shape->sizes[i] < 0 || shape->sizes[i] > room)
            return false;
        room /= max_i64(shape->sizes[i], 1);
    }
    return true;
}

json_t *shape_to_json(const Shape *shape) {
    json_t *json = json_array();
    for (int i = 0; i < shape->dimensions; i++)
        json_array_append_new(json, json_integer(shape->sizes[i]));
    return json;
}

ShapeLabel shape_label(const Shape *shape) {
    ShapeLabel label = {"["};
    size_t length = 1;
    for (int i = 0; i < shape->dimensions; i++)
        length += (size_t)snprintf(label.text + length, sizeof label.text - length, "%s%" PRId64,
                                   i ? ", " : "", shape->sizes[i]);
    label.text[length] = ']';
    return label;
}

bool span_from_json(const json_t *json, Span *span) {
    *span = (Span){natural_at(json, 0), natural_at(json, 1)};
    return json_array_size(json) == 2 && 0 <= span->begin && span->begin <= span->end;
}

json_t *span_to_json(Span span) {
    return json_pack("[II]", (json_int_t)span.begin, (json_int_t)span.end);
}
