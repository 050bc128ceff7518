/* Column types, and a checked view of one column of a batch. */
#ifndef COMMON_COLUMNS_COLUMN_H
#define COMMON_COLUMNS_COLUMN_H

#include "common/base/error.h"

/* The name of a column type as messages show it, such as "f32". */
const char *type_name(uint32_t type);

/* Bytes in one element: 0 for strings, dicts and MUSTER_NULL. */
size_t type_size(uint32_t type);

static inline bool type_is_integer(uint32_t type)
{
    return type >= MUSTER_I8 && type <= MUSTER_U64;
}

static inline bool type_is_float(uint32_t type)
{
    return type >= MUSTER_F16 && type <= MUSTER_F64;
}

/* Whether the type is an integer, a float or a bool. */
static inline bool type_is_number(uint32_t type)
{
    return type >= MUSTER_BOOL && type <= MUSTER_F64;
}

/* Whether the type is text, bytes or JSON, whose elements vary in size. */
static inline bool type_is_string(uint32_t type)
{
    return type >= MUSTER_TEXT && type <= MUSTER_JSON;
}

/* A muster_column whose sizes are known. It borrows every buffer. */
struct column {
    const char *name;
    const uint8_t *data;
    const int64_t *shape;
    const int64_t *starts; /* ragged: each row's first element, then the total */
    const int64_t *offsets;
    const uint8_t *valid;
    const uint8_t *element_valid;
    const char *logical;  /* NULL, or the logical type */
    int64_t elements;     /* in all stored rows */
    int64_t row_elements; /* in each row, unless ragged */
    uint8_t type;
    uint8_t flags;
    uint8_t ndim;
};

/* One row of one column. */
struct cell {
    const struct column *column;
    const int64_t *shape;
    int64_t first; /* element */
    int64_t count;
};

/* A view of the same buffers as a column that is known to be valid. Its elements are not
 * counted. */
struct column column_view(const struct muster_column *given);

/* Validates a column of `rows` rows that the user gave, except its name, and fills in `out` as a
 * view of the same buffers, with its elements counted. It does not compute where ragged rows
 * start. */
int column_adopt(const struct muster_column *given, int64_t rows, struct column *out,
                 struct muster_error *error);

/* Fails unless a column's type, flags and number of dimensions are valid together. `name` is only
 * for the error. */
int column_check_kind(const char *name, uint32_t type, uint32_t flags, uint32_t ndim,
                      struct muster_error *error);

/* Fails unless a measured column's logical type and its marks of missing elements, if it has them,
 * suit its type and dimensions. */
int column_check_options(const struct column *column, struct muster_error *error);

/* Counts the elements of a column of `rows` rows from its shape, in all and for each row, and
 * stores the counts in the column. Fails if the shape is negative or too large for one push. */
int column_measure(struct column *column, int64_t rows, struct muster_error *error);

/* Fails unless a column of strings has offsets that start at 0, never decrease and fit in a push,
 * and, unless it holds bytes, its strings are UTF-8. Decimals must fit their logical type. */
int column_check_strings(const struct column *column, struct muster_error *error);

/* How many elements a row of that shape has, or -1 if an axis is negative or the row is larger than
 * any push. */
int64_t shape_elements(const int64_t *shape, size_t ndim);

/* How many rows' values a column of `rows` rows stores: 1 if it repeats one value for every row,
 * and else `rows`. */
static inline int64_t column_stored_rows(const struct column *column, int64_t rows)
{
    return column->flags & MUSTER_REPEAT ? 1 : rows;
}

/* The size in bytes of the column's `data`. */
static inline size_t column_data_size(const struct column *column)
{
    return type_is_string(column->type) ? (size_t)column->offsets[column->elements]
                                        : (size_t)column->elements * type_size(column->type);
}

/* Whether each row is a list of JSON values, the form that any irregular list takes. */
static inline bool column_holds_json_lists(const struct column *column)
{
    return column->type == MUSTER_JSON && column->ndim == 1;
}

/* Whether an element of a row that is present has a value. */
static inline bool column_has_element(const struct column *column, int64_t index)
{
    return !column->element_valid || (column->element_valid[index] && column->type != MUSTER_NULL);
}

/* A range of a column's elements, and the row that follows them. */
struct element_run {
    int64_t first;
    int64_t end;
    int64_t next_row;
};

/* Advances `run`, which starts zeroed, to the next elements of a measured column that lie in rows
 * which are present. Returns false if none are left. */
bool column_next_run(const struct column *column, struct element_run *run);

/* Sets `cell` to the shape and position of one row's value in a column. Returns false if that value
 * is missing, or `column` is NULL. */
static inline bool column_cell(const struct column *column, int64_t row, struct cell *cell)
{
    if (!column || (column->type == MUSTER_NULL && column->ndim == 0))
        return false;
    if (column->flags & MUSTER_REPEAT)
        row = 0;
    if (column->valid && !column->valid[row])
        return false;
    if (column->flags & MUSTER_RAGGED)
        *cell = (struct cell){column, column->shape + row * column->ndim, column->starts[row],
                              column->starts[row + 1] - column->starts[row]};
    else
        *cell =
            (struct cell){column, column->shape, row * column->row_elements, column->row_elements};
    return true;
}

/* The address and size of a cell's elements, or of all its strings end to end. */
static inline const uint8_t *cell_bytes(const struct cell *cell, size_t *size)
{
    const struct column *column = cell->column;
    if (type_is_string(column->type)) {
        const int64_t *offsets = column->offsets + cell->first;
        *size = (size_t)(offsets[cell->count] - offsets[0]);
        return column->data + offsets[0];
    }
    *size = (size_t)cell->count * type_size(column->type);
    return column->data + (size_t)cell->first * type_size(column->type);
}

#endif
