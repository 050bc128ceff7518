/* Finds a table's conflicts: rows that have the same key but different values. Rows marked as
 * padding never conflict. Unless the table has `compares_bits`, neither do rows that differ only by
 * rounding, a sampler's repeats, or rows from before and after a resume. */
#ifndef COMMON_TABLE_CONFLICTS_H
#define COMMON_TABLE_CONFLICTS_H

#include "common/table/table.h"

/* Orders a table's rows by its key, keeping the first row of each key. Counts the duplicates whose
 * values differ from the kept row's, and stores in the table a few examples and the names of their
 * columns. The results do not depend on the number of threads. */
int order_and_find_conflicts(struct table *table, struct pool *pool, struct muster_error *error);

#endif
