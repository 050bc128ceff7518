/* Finds a table's conflicts: rows that have the same key but different values. Rows marked as
 * padding never conflict. Unless the table has `compares_bits`, neither do rows that differ only by
 * rounding, a sampler's repeats, or rows from before and after a resume. */
#ifndef COMMON_TABLE_CONFLICTS_H
#define COMMON_TABLE_CONFLICTS_H

#include "common/table/table.h"

/* Orders a table that has a key, as order_by_key does, and sets its `conflicts`, `conflict_samples`
 * and `conflict_columns`. The results do not depend on the number of threads. */
int order_and_find_conflicts(struct table *table, struct pool *pool, struct muster_error *error);

#endif
