/* Reads what a push's mask, padding and key columns say of its rows. The columns must be on the
 * host. */
#ifndef COMMON_COLUMNS_ROW_CHECKS_H
#define COMMON_COLUMNS_ROW_CHECKS_H

#include <string.h>

#include "common/columns/column.h"

/* The column with that name among a push's, or NULL. */
static inline const struct column *columns_find(const struct column *columns, size_t count,
                                                const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (columns[i].name[0] == name[0] && strcmp(columns[i].name, name) == 0)
            return &columns[i];
    return NULL;
}

/* Whether a bool column, which may be NULL, has that value in the row. A missing value is neither
 * true nor false. */
static inline bool column_bool_is(const struct column *column, int64_t row, bool value)
{
    struct cell cell;
    return column_cell(column, row, &cell) && (column->data[cell.first] != 0) == value;
}

/* Checks that each pushed row from `first` up to `end` has a value, not too long, in the column
 * `key`, which identifies rows and is called `name`. Rows where the bool column `mask` is false are
 * skipped. Either column is NULL if the push lacks it. The error's message is worded to follow
 * "rank 3 pushed ". An integer key's data is never read. */
int rows_check_key(const char *name, const struct column *key, const struct column *mask,
                   int64_t first, int64_t end, struct muster_error *error);

#endif
