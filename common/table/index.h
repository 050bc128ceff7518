/* The step of table_build that decides which rows a table has, and their order. */
#ifndef COMMON_TABLE_INDEX_H
#define COMMON_TABLE_INDEX_H

#include "common/table/table.h"

/* Decides which rows the table has, and their order: drops masked rows, finds the key columns, and
 * lists the first row of each key in key order, or the rows as stored if there is no key. Also
 * counts the duplicates, and those that conflict. */
int index_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error);

#endif
