#include "common/columns/column.h"

#include <inttypes.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/columns/logical.h"

static const struct {
    const char *name;
    uint8_t size;
} types[] = {
    [MUSTER_NULL] = {"null", 0},   [MUSTER_BOOL] = {"bool", 1}, [MUSTER_I8] = {"i8", 1},
    [MUSTER_I16] = {"i16", 2},     [MUSTER_I32] = {"i32", 4},   [MUSTER_I64] = {"i64", 8},
    [MUSTER_U8] = {"u8", 1},       [MUSTER_U16] = {"u16", 2},   [MUSTER_U32] = {"u32", 4},
    [MUSTER_U64] = {"u64", 8},     [MUSTER_F16] = {"f16", 2},   [MUSTER_BF16] = {"bf16", 2},
    [MUSTER_F32] = {"f32", 4},     [MUSTER_F64] = {"f64", 8},   [MUSTER_TEXT] = {"text", 0},
    [MUSTER_BYTES] = {"bytes", 0}, [MUSTER_JSON] = {"json", 0}, [MUSTER_DICT] = {"dict", 0},
};

const char *type_name(uint32_t type)
{
    return types[type].name;
}

size_t type_size(uint32_t type)
{
    return types[type].size;
}

#define REFUSE(error, name, problem) FAIL(error, MUSTER_E_INVALID, "column \"%s\" " problem, name)

/* Fails because the column's shape is negative, or is too large for one push. */
static int fail_bad_size(const struct column *column, struct muster_error *error)
{
    return FAIL(error, MUSTER_E_LIMIT,
                "column \"%s\" has a negative size, or is larger than the %" PRIu64
                " GiB that one push may hold; push fewer rows at a time",
                column->name, MAX_PUSH_BYTES / GIB);
}

int column_check_kind(const char *name, uint32_t type, uint32_t flags, uint32_t ndim,
                      struct muster_error *error)
{
    if (type >= COUNT_OF(types))
        return REFUSE(error, name, "has an unknown type");
    if (flags & ~(uint32_t)(MUSTER_RAGGED | MUSTER_REPEAT | MUSTER_WIDEN | MUSTER_DEVICE))
        return REFUSE(error, name, "has an unknown flag");
    if (ndim > MUSTER_MAX_DIMS)
        return FAIL(error, MUSTER_E_LIMIT,
                    "column \"%s\" has %u dimensions in a row, and the limit is %d; flatten some",
                    name, ndim, MUSTER_MAX_DIMS);
    if (flags & MUSTER_RAGGED && ndim == 0)
        return REFUSE(error, name, "is ragged, so it needs an ndim of 1 or more");
    if (flags & MUSTER_WIDEN && (type != MUSTER_I64 || flags & MUSTER_DEVICE))
        return REFUSE(error, name, "has MUSTER_WIDEN, which is for MUSTER_I64 on the host");
    if (flags & MUSTER_DEVICE && !type_is_number(type))
        return REFUSE(error, name, "is on a device, where only numbers can be");
    if (type == MUSTER_DICT && ndim != 0)
        return REFUSE(error, name, "is a dict, which has no dimensions");
    return 0;
}

int column_check_options(const struct column *column, struct muster_error *error)
{
    if (column->logical && !logical_is_valid(column->logical, column->type))
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" has a logical type that is unknown, is longer than %d bytes or "
                    "does not go with %s; muster/types.h lists them",
                    column->name, MAX_LOGICAL_TYPE_BYTES, type_name(column->type));
    if (column->type == MUSTER_NULL && column->ndim && column->elements && !column->element_valid)
        return REFUSE(error, column->name, "has elements but no type; set its type");
    if (column->element_valid && column->ndim == 0)
        return REFUSE(error, column->name, "has no dimensions, so mark its missing rows in valid");
    return 0;
}

int64_t shape_elements(const int64_t *shape, size_t ndim)
{
    /* The axes beside an empty one are bounded too, since readers build a list for each. */
    int64_t nonzero = 1;
    bool empty = false;
    for (size_t axis = 0; axis < ndim; axis++) {
        empty |= shape[axis] == 0;
        if (shape[axis] < 0 || __builtin_mul_overflow(nonzero, MAX(shape[axis], 1), &nonzero) ||
            nonzero > (int64_t)MAX_PUSH_BYTES)
            return -1;
    }
    return empty ? 0 : nonzero;
}

int column_measure(struct column *column, int64_t rows, struct muster_error *error)
{
    int64_t stored = column_stored_rows(column, rows);
    int64_t total = 0;
    if (column->flags & MUSTER_RAGGED) {
        for (int64_t row = 0; row < stored; row++) {
            int64_t count = shape_elements(column->shape + row * column->ndim, column->ndim);
            if (count < 0 || total > (int64_t)MAX_PUSH_BYTES)
                return fail_bad_size(column, error);
            total += count;
        }
    } else {
        column->row_elements = shape_elements(column->shape, column->ndim);
        if (column->row_elements < 0 ||
            __builtin_mul_overflow(column->row_elements, stored, &total))
            return fail_bad_size(column, error);
    }
    if (total > (int64_t)MAX_PUSH_BYTES)
        return fail_bad_size(column, error);
    column->elements = total;
    return 0;
}

bool column_next_run(const struct column *column, struct element_run *run)
{
    while (run->end < column->elements) {
        int64_t row = run->next_row++;
        run->first = run->end;
        if (!column->valid)
            run->end = column->elements;
        else if (column->flags & MUSTER_RAGGED)
            run->end += shape_elements(column->shape + row * column->ndim, column->ndim);
        else
            run->end += column->row_elements;
        if (run->end > run->first && (!column->valid || column->valid[row]))
            return true;
    }
    return false;
}

/* Fails unless each value in a column of decimals fits the column's logical type. */
static int check_decimals(const struct column *column, struct muster_error *error)
{
    const int64_t *offsets = column->offsets;
    for (struct element_run run = {0}; column_next_run(column, &run);)
        for (int64_t i = run.first; i < run.end; i++)
            if (column_has_element(column, i) &&
                (offsets[i] == offsets[i + 1] ||
                 !logical_decimal_fits(column->logical, column->data + offsets[i],
                                       (size_t)(offsets[i + 1] - offsets[i]))))
                return FAIL(error, MUSTER_E_INVALID,
                            "decimal %" PRId64 " of column \"%s\" does not fit \"%s\", or is not "
                            "written as -12.5 is: with no exponent and no needless zeros",
                            i, column->name, column->logical);
    return 0;
}

int column_check_strings(const struct column *column, struct muster_error *error)
{
    const int64_t *offsets = column->offsets;
    bool ordered = offsets[0] == 0;
    for (int64_t i = 0; i < column->elements; i++)
        ordered &= offsets[i] <= offsets[i + 1];
    if (!ordered)
        return REFUSE(error, column->name, "needs offsets that start at 0 and never decrease");
    if (offsets[column->elements] > (int64_t)MAX_PUSH_BYTES)
        return fail_bad_size(column, error);
    for (int64_t i = 0; column->type != MUSTER_BYTES && i < column->elements; i++) {
        size_t size = (size_t)(offsets[i + 1] - offsets[i]);
        if (size && !text_is_utf8(column->data + offsets[i], size))
            return FAIL(error, MUSTER_E_INVALID,
                        "string %" PRId64 " of column \"%s\" is not UTF-8; push it as bytes", i,
                        column->name);
    }
    return logical_is_decimal(column->logical) ? check_decimals(column, error) : 0;
}

struct column column_view(const struct muster_column *given)
{
    return (struct column){
        .name = given->name,
        .data = given->data,
        .shape = given->shape,
        .offsets = type_is_string(given->type) ? given->offsets : NULL,
        .valid = given->valid,
        .element_valid = given->element_valid,
        .logical = given->logical_type,
        .type = (uint8_t)given->type,
        .flags = (uint8_t)given->flags,
        .ndim = (uint8_t)given->ndim,
    };
}

int column_adopt(const struct muster_column *given, int64_t rows, struct column *out,
                 struct muster_error *error)
{
    const char *name = given->name;
    if (!name)
        return FAIL(error, MUSTER_E_INVALID, "a column has no name");
    TRY(column_check_kind(name, given->type, given->flags, given->ndim, error));
    if (given->strides && (given->flags & (MUSTER_DEVICE | MUSTER_RAGGED)) != MUSTER_DEVICE)
        return REFUSE(error, name, "has strides, so it must be on a device and not ragged");
    if (given->ndim && !given->shape)
        return REFUSE(error, name, "has dimensions but no shape");
    if (given->type == MUSTER_NULL && given->data)
        return REFUSE(error, name, "has data but no type; set its type");

    bool strings = type_is_string(given->type);
    if (strings && !given->offsets)
        return REFUSE(error, name, "holds strings, so it needs offsets");
    *out = column_view(given);
    TRY(column_measure(out, rows, error));
    TRY(column_check_options(out, error));
    if (!out->data && column_data_size(out) > 0)
        return REFUSE(error, name, "has no data");
    return strings ? column_check_strings(out, error) : 0;
}
