/* The step of table_build that decides which rows a table has, and their order. */
#ifndef COMMON_TABLE_INDEX_H
#define COMMON_TABLE_INDEX_H

#include "common/table/table.h"

/* Fills in the table's key, its rows in key order, and its counts of duplicates and conflicts. */
int index_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error);

#endif
