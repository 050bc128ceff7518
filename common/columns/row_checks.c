#include "common/columns/row_checks.h"

#include "common/base/limits.h"

int rows_check_key(const char *name, const struct column *key, const struct column *mask,
                   int64_t first, int64_t end, struct muster_error *error)
{
    if (key && type_is_integer(key->type) && !key->valid)
        return 0;
    for (int64_t row = first; row < end; row++) {
        if (column_bool_is(mask, row, false))
            continue;
        struct cell cell;
        if (!column_cell(key, row, &cell))
            return FAIL(error, MUSTER_E_INVALID,
                        "a row with no \"%s\", which is the key; give every row one, or open the "
                        "dataset with no key",
                        name);
        size_t size = 0;
        if (cell.column->type == MUSTER_TEXT)
            cell_bytes(&cell, &size);
        if (size > MAX_KEY_BYTES)
            return FAIL(
                error, MUSTER_E_LIMIT,
                "a row whose key \"%s\" has %zu bytes, and the limit is %d; use a hash of it", name,
                size, MAX_KEY_BYTES);
    }
    return 0;
}
