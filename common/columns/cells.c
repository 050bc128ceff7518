#include "common/columns/cells.h"

#include <string.h>

#include "common/base/decimal.h"
#include "common/columns/json.h"
#include "common/columns/number.h"

/* Whether each string in one cell (a row of a column) is as long as its counterpart in the other.
 * The cells must have equally many strings, and equally many bytes in all. */
static bool same_string_lengths(const struct cell *a, const struct cell *b)
{
    const int64_t *a_offsets = a->column->offsets + a->first;
    const int64_t *b_offsets = b->column->offsets + b->first;
    for (int64_t i = 1; i < a->count; i++)
        if (a_offsets[i] - a_offsets[0] != b_offsets[i] - b_offsets[0])
            return false;
    return true;
}

/* Whether a cell of integers, converted to the other cell's float type, has that cell's bits. */
static bool same_when_widened(const struct cell *integers, const struct cell *floats)
{
    size_t size;
    const int64_t *values = (const int64_t *)cell_bytes(integers, &size);
    const uint8_t *bytes = cell_bytes(floats, &size);
    size = type_size(floats->column->type);
    for (int64_t i = 0; i < integers->count; i++, bytes += size) {
        union {
            double f64;
            float f32;
            uint16_t f16;
        } widened;
        numbers_widen(&values[i], 1, floats->column->type, &widened);
        if (memcmp(&widened, bytes, size) != 0)
            return false;
    }
    return true;
}

bool cells_same_shape(const struct cell *a, const struct cell *b)
{
    for (size_t axis = 0; axis < MIN(a->column->ndim, b->column->ndim); axis++)
        if (a->shape[axis] != b->shape[axis])
            return false;
    if (a->count != b->count)
        return false;
    for (int64_t i = 0; (a->column->element_valid || b->column->element_valid) && i < a->count; i++)
        if (column_has_element(a->column, a->first + i) !=
            column_has_element(b->column, b->first + i))
            return false;
    return true;
}

/* Whether two cells with equally many elements, at least one and none missing, have the same
 * bits. */
static bool same_elements(const struct cell *a, const struct cell *b)
{
    if (a->column->type != b->column->type)
        return a->column->type == MUSTER_I64 ? same_when_widened(a, b) : same_when_widened(b, a);
    size_t a_size;
    size_t b_size;
    const uint8_t *a_bytes = cell_bytes(a, &a_size);
    const uint8_t *b_bytes = cell_bytes(b, &b_size);
    return a_size == b_size && (a_size == 0 || memcmp(a_bytes, b_bytes, a_size) == 0) &&
           (!type_is_string(a->column->type) || same_string_lengths(a, b));
}

/* Whether two cells are the same value in JSON. It is false if memory runs out. */
static bool same_json(const struct cell *a, const struct cell *b)
{
    struct buffer x = {0};
    struct buffer y = {0};
    decimal_prepare();
    bool same = json_put_comparable_cell(&x, a) && json_put_comparable_cell(&y, b) && !x.failed &&
                !y.failed && x.size == y.size && memcmp(x.data, y.data, x.size) == 0;
    buffer_free(&x);
    buffer_free(&y);
    return same;
}

/* Whether two cells have the same shape, and the same bits in each element that is present. */
static bool same_tensors(const struct cell *a, const struct cell *b)
{
    if (!cells_same_shape(a, b))
        return false;
    if (!a->column->element_valid)
        return a->count == 0 || same_elements(a, b);
    for (int64_t i = 0; i < a->count; i++)
        if (column_has_element(a->column, a->first + i) &&
            !same_elements(&(struct cell){a->column, NULL, a->first + i, 1},
                           &(struct cell){b->column, NULL, b->first + i, 1}))
            return false;
    return true;
}

bool cells_same_bits(const struct cell *a, const struct cell *b)
{
    if (column_holds_json_lists(a->column) != column_holds_json_lists(b->column))
        return same_json(a, b);
    return same_tensors(a, b) ||
           (a->column->type == MUSTER_JSON && b->column->type == MUSTER_JSON && same_json(a, b));
}
