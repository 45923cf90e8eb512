#include "checkpoint/formats/tensor_set.h"

#include <assert.h>
#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/dtype.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"

enum {
    MAX_OPEN_FILES = 8, // of one set; a model may be hundreds of files in dozens of sets
    BAND_LINES = 16,    // that are transposed together, so that writes fill whole cache lines
};

enum {
    FLOAT32,
    BFLOAT16,
    FLOAT16,
    FLOAT64
};

static const ElementType types[] = {
    [FLOAT32] = {"float32", "F32", "torch.FloatStorage", 4},
    [BFLOAT16] = {"bfloat16", "BF16", "torch.BFloat16Storage", 2},
    [FLOAT16] = {"float16", "F16", "torch.HalfStorage", 2},
    [FLOAT64] = {"float64", "F64", "torch.DoubleStorage", 8},
    {"bool", "BOOL", "torch.BoolStorage", 1},
    {"uint8", "U8", "torch.ByteStorage", 1},
    {"int8", "I8", "torch.CharStorage", 1},
    {"int16", "I16", "torch.ShortStorage", 2},
    {"int32", "I32", "torch.IntStorage", 4},
    {"int64", "I64", "torch.LongStorage", 8},
    {"complex64", "C64", "torch.ComplexFloatStorage", 8},
    {"uint16", "U16", NULL, 2},
    {"uint32", "U32", NULL, 4},
    {"uint64", "U64", NULL, 8},
    {"float8_e4m3fn", "F8_E4M3", NULL, 1},
    {"float8_e5m2", "F8_E5M2", NULL, 1},
    {"float8_e8m0fnu", "F8_E8M0", NULL, 1},
};

const ElementType *element_type_find(const char *spelling) {
    for (const ElementType *type = types; spelling && type < types + COUNT_OF(types); type++)
        if (strcmp(spelling, type->name) == 0 || strcmp(spelling, type->code) == 0 ||
            (type->storage && strcmp(spelling, type->storage) == 0))
            return type;
    return NULL;
}

bool element_type_is_real(const ElementType *type) {
    return type <= &types[FLOAT64];
}

void elements_widen(const ElementType *type, const void *elements, float *values, int64_t count) {
    static const DType dtypes[] = {
        [FLOAT32] = DTYPE_F32, [BFLOAT16] = DTYPE_BF16, [FLOAT16] = DTYPE_F16};
    if (type != &types[FLOAT64])
        dtype_widen(dtypes[type - types], elements, values, count);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)((const double *)elements)[i];
}

const FileTensor *tensor_set_find(const TensorSet *set, const char *name) {
    const json_t *position = json_object_get(set->positions, name);
    return position ? &set->tensors[json_integer_value(position)] : NULL;
}

const FileTensor *tensor_set_find_part(const TensorSet *set, const char *part) {
    for (size_t i = 0; i < set->count; i++)
        if (strstr(set->tensors[i].name, part))
            return &set->tensors[i];
    return NULL;
}

bool tensor_name_is_printable(const char *name) {
    size_t length = 0;
    while (name[length] && !iscntrl((unsigned char)name[length]))
        length++;
    return !name[length] && utf8_valid_length(name, length) == length;
}

size_t tensor_set_number_file(TensorSet *set, const char *path) {
    for (size_t i = set->file_count; i-- > 0;)
        if (strcmp(set->files[i].path, path) == 0)
            return i;
    set->files = memory_resize(set->files, set->file_count + 1, sizeof *set->files);
    set->files[set->file_count] = (TensorFile){string_format("%s", path), -1};
    return set->file_count++;
}

bool tensor_set_add(TensorSet *set, const char *path, const char *name, const FileTensor *tensor,
                    Error *error) {
    if (!tensor_name_is_printable(name))
        return fail_input(error, "%s is damaged: a tensor's name is not printable text", path);
    const FileTensor *rival = tensor_set_find(set, name);
    if (rival)
        return fail_input(error, "%s has a tensor %s, and so has %s; only one may", path, name,
                          tensor_set_path(set, rival));
    set->tensors = array_make_space(set->tensors, set->count, sizeof *set->tensors);
    if (!set->positions)
        set->positions = json_object();
    json_object_set_new(set->positions, name, json_integer((json_int_t)set->count));
    FileTensor *added = &set->tensors[set->count++];
    *added = *tensor;
    added->name = string_format("%s", name);
    added->file = tensor_set_number_file(set, path);
    return true;
}

bool tensor_set_add_scattered(TensorSet *set, const char *name, const ElementType *type,
                              const Shape *shape, const Extent *extents, int64_t count,
                              Error *error) {
    FileTensor tensor = {.type = type,
                         .shape = *shape,
                         .offset = extents[0].offset,
                         .extent_length = divide_up(shape_elements(shape), count)};
    file_tensor_set_row_major(&tensor);
    if (!tensor_set_add(set, set->files[extents[0].file].path, name, &tensor, error))
        return false;
    set->tensors[set->count - 1].extents = memcpy(memory_new((size_t)count, sizeof *extents),
                                                  extents, (size_t)count * sizeof *extents);
    return true;
}

static void close_files(TensorSet *set) {
    for (size_t i = 0; i < set->file_count; i++) {
        if (set->files[i].descriptor >= 0)
            close(set->files[i].descriptor);
        set->files[i].descriptor = -1;
    }
    set->open_count = 0;
}

void tensor_set_free(TensorSet *set) {
    close_files(set);
    for (size_t i = 0; i < set->file_count; i++)
        free(set->files[i].path);
    for (size_t i = 0; i < set->count; i++) {
        free(set->tensors[i].name);
        free(set->tensors[i].extents);
    }
    free(set->files);
    free(set->tensors);
    json_decref(set->positions);
    *set = (TensorSet){0};
}

void file_tensor_set_row_major(FileTensor *tensor) {
    for (int64_t axis = tensor->shape.dimensions - 1, stride = 1; axis >= 0; axis--) {
        tensor->strides[axis] = stride;
        stride *= tensor->shape.sizes[axis];
    }
}

FileTensor file_tensor_transposed(const FileTensor *matrix) {
    FileTensor transposed = *matrix;
    for (int axis = 0; axis < 2; axis++) {
        transposed.shape.sizes[axis] = matrix->shape.sizes[1 - axis];
        transposed.strides[axis] = matrix->strides[1 - axis];
    }
    return transposed;
}

FileTensor file_tensor_at(const FileTensor *tensor, int axis, int64_t index) {
    assert(index < tensor->shape.sizes[axis] && (index == 0 || !tensor->extents));
    FileTensor part = *tensor;
    part.offset += index * tensor->strides[axis] * tensor->type->size;
    for (part.shape.dimensions--; axis < part.shape.dimensions; axis++) {
        part.shape.sizes[axis] = tensor->shape.sizes[axis + 1];
        part.strides[axis] = tensor->strides[axis + 1];
    }
    return part;
}

static bool read_bytes(TensorSet *set, Extent from, int64_t size, void *bytes, Error *error) {
    TensorFile *file = &set->files[from.file];
    if (file->descriptor < 0) {
        if (set->open_count == MAX_OPEN_FILES)
            close_files(set);
        file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
        if (file->descriptor < 0)
            return fail_errno(error, ERROR_INPUT, "cannot read %s", file->path);
        set->open_count++;
    }
    return read_exactly(file->descriptor, file->path, from.offset, size, bytes, error);
}

// Reads `count` elements that lie `stride` apart, from `start` elements past the tensor's first.
static bool read_line(TensorSet *set, const FileTensor *tensor, int64_t start, int64_t stride,
                      int64_t count, void *elements, Error *error) {
    int64_t size = tensor->type->size;
    for (int64_t i = 0, run; i < count; i += run) {
        int64_t index = start + i * stride;
        Extent from = {tensor->file, tensor->offset};
        run = stride == 1 ? count - i : 1;
        if (tensor->extents) {
            from = tensor->extents[index / tensor->extent_length];
            index %= tensor->extent_length;
            run = min_i64(run, tensor->extent_length - index);
        }
        from.offset += index * size;
        if (!read_bytes(set, from, run * size, (char *)elements + i * size, error))
            return false;
    }
    return true;
}

static bool read_reals(TensorSet *set, const FileTensor *tensor, int64_t start, int64_t stride,
                       int64_t count, float *values, Error *error) {
    const ElementType *type = tensor->type;
    if (type == &types[FLOAT32])
        return read_line(set, tensor, start, stride, count, values, error);
    void *stored = memory_resize(NULL, (size_t)count, (size_t)type->size);
    bool ok = read_line(set, tensor, start, stride, count, stored, error);
    if (ok)
        elements_widen(type, stored, values, count);
    free(stored);
    return ok;
}

// For a matrix whose columns, not its rows, are runs of the file.
static bool read_by_columns(TensorSet *set, const FileTensor *matrix, int64_t start, int64_t height,
                            int64_t width, float *values, Error *error) {
    float *band = memory_resize(NULL, (size_t)(height * min_i64(width, BAND_LINES)), sizeof *band);
    bool ok = true;
    for (int64_t first = 0; ok && first < width; first += BAND_LINES) {
        int64_t lines = min_i64(BAND_LINES, width - first);
        for (int64_t i = 0; ok && i < lines; i++)
            ok = read_reals(set, matrix, start + (first + i) * matrix->strides[1],
                            matrix->strides[0], height, band + i * height, error);
        for (int64_t row = 0; ok && row < height; row++)
            for (int64_t i = 0; i < lines; i++)
                values[row * width + first + i] = band[i * height + row];
    }
    free(band);
    return ok;
}

bool tensor_set_read(TensorSet *set, const FileTensor *matrix, Span rows, Span columns,
                     float *values, Error *error) {
    assert(element_type_is_real(matrix->type) && rows.end <= matrix->shape.sizes[0]);
    int64_t height = span_length(rows), width = span_length(columns);
    int64_t start = rows.begin * matrix->strides[0] + columns.begin * matrix->strides[1];
    if (width == 1 || matrix->strides[1] != 1)
        return read_by_columns(set, matrix, start, height, width, values, error);
    if (matrix->strides[0] == width)
        return read_reals(set, matrix, start, 1, height * width, values, error);
    for (int64_t row = 0; row < height; row++)
        if (!read_reals(set, matrix, start + row * matrix->strides[0], 1, width,
                        values + row * width, error))
            return false;
    return true;
}

bool tensor_set_read_stored(TensorSet *set, const FileTensor *tensor, int64_t first, int64_t count,
                            void *elements, Error *error) {
    const Shape *shape = &tensor->shape;
    int last = shape->dimensions - 1;
    int64_t width = last < 0 ? 1 : shape->sizes[last],
            stride = last < 0 ? 1 : tensor->strides[last];
    for (int64_t done = 0, run; done < count; done += run) {
        int64_t start = 0, index = first + done;
        run = min_i64(count - done, width - index % width);
        for (int axis = last; axis >= 0; index /= shape->sizes[axis--])
            start += index % shape->sizes[axis] * tensor->strides[axis];
        if (!read_line(set, tensor, start, stride, run,
                       (char *)elements + done * tensor->type->size, error))
            return false;
    }
    return true;
}
