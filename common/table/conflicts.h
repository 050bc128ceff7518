/* Finds a table's conflicts: the duplicates that differ from another row with their key, with
 * nothing to excuse that. */
#ifndef COMMON_TABLE_CONFLICTS_H
#define COMMON_TABLE_CONFLICTS_H

#include "common/table/table.h"

/* Orders a table that has a key, as order_by_key does, and sets its count and its descriptions of
 * the conflicts. Neither depends on the threads. */
int order_and_find_conflicts(struct table *table, struct pool *pool, struct muster_error *error);

#endif
