#include "worker/api/row_rules.h"

#include "common/columns/row_checks.h"

/* Whether a column, which may be NULL, has one bool a row. */
static bool has_one_bool_a_row(const struct column *column)
{
    return column && column->type == MUSTER_BOOL && column->ndim == 0;
}

/* Whether `mask`, a bool column in host memory, is false in all `rows` rows, and so drops the whole
 * push. A NULL mask drops none. */
static bool drops_all_rows(const struct column *mask, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++)
        if (!column_bool_is(mask, row, false))
            return false;
    return true;
}

/* Fails unless each row that `mask` does not drop has a usable value in each of the key's columns.
 * A mask on a GPU cannot be read here, so it may excuse any row, and the aggregator decides. */
static int check_keys(const struct key_spec *key, const struct column *mask, int64_t rows,
                      const struct column *columns, size_t count, struct muster_error *error)
{
    if (mask && mask->flags & MUSTER_DEVICE)
        return 0;
    const char *const *names;
    for (size_t i = 0, parts = key_spec_names(key, &names); i < parts; i++) {
        const struct column *column = columns_find(columns, count, names[i]);
        int status = rows_check_key(names[i], column, mask, 0, rows, error);
        if (status != 0 && !column)
            return FAIL(error, MUSTER_E_INVALID,
                        "the push has no column \"%s\", which is part of the dataset's key; give "
                        "it in every push",
                        names[i]);
        if (status != 0) {
            error_prefix(error, "the push has ");
            return status;
        }
    }
    return 0;
}

int row_rules_check(const struct row_rules *rules, int64_t rows, const struct column *columns,
                    size_t count, enum key_use *key_use, struct muster_error *error)
{
    if (!rules->is_mask_given && has_one_bool_a_row(columns_find(columns, count, FORMER_MASK)))
        return FAIL(error, MUSTER_E_INVALID,
                    "a bool column named \"keep\" no longer drops rows by itself; open the dataset "
                    "with mask=\"keep\" to drop the rows where it is false, or with mask=None (in "
                    "C, \"\") to store it like any other column");
    const struct column *mask = rules->mask[0] ? columns_find(columns, count, rules->mask) : NULL;
    mask = has_one_bool_a_row(mask) ? mask : NULL;
    *key_use = rules->key_use;
    if (rules->key.none || (mask && !(mask->flags & MUSTER_DEVICE) && drops_all_rows(mask, rows)))
        return 0;
    if (rules->key_use == KEY_USED)
        return check_keys(&rules->key, mask, rows, columns, count, error);

    if (!columns_find(columns, count, DEFAULT_KEY)) {
        if (!mask || !(mask->flags & MUSTER_DEVICE))
            *key_use = KEY_UNUSED;
        return 0;
    }
    if (rules->key_use == KEY_UNUSED)
        return FAIL(error, MUSTER_E_INVALID,
                    "the push has a column \"" DEFAULT_KEY "\", which would be the key, but this "
                    "rank's earlier pushes had none; give it in every push, or open the dataset "
                    "with no key");
    *key_use = KEY_USED;
    return check_keys(&rules->key, mask, rows, columns, count, error);
}
