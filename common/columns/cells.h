/* Compares two cells of one field. */
#ifndef COMMON_COLUMNS_CELLS_H
#define COMMON_COLUMNS_CELLS_H

#include "common/columns/column.h"

/* Whether two cells, each one row of a column, have equally many elements, the same ones missing,
 * and the same size along every axis that both have. */
bool cells_same_shape(const struct cell *a, const struct cell *b);

/* Whether two cells have the same shape and the same bits. So a NaN equals itself, and 0 differs
 * from -0. If their types differ, one must be int64, and is converted to the other's float type;
 * or one must be a list of JSON values, and the other is converted to that. JSON is compared
 * as json_put_comparable writes it. */
bool cells_same_bits(const struct cell *a, const struct cell *b);

#endif
