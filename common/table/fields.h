/* The steps of table_build that describe the table's columns. */
#ifndef COMMON_TABLE_FIELDS_H
#define COMMON_TABLE_FIELDS_H

#include "common/table/table.h"

/* Makes the table's list of columns, in order of first appearance, with each one's name, type and
 * index in the schema. Also finds the columns that mark the rows to keep and the padding, if there
 * are any. Call it before the rows are indexed. */
int fields_list(struct table *table, struct muster_error *error);

/* Fills in each field's shape, whether it has missing values, and where its values lie. Call after
 * index_build. */
int fields_describe(struct table *table, struct muster_error *error);

#endif
