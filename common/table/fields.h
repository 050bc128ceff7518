/* The steps of table_build that describe the table's columns. */
#ifndef COMMON_TABLE_FIELDS_H
#define COMMON_TABLE_FIELDS_H

#include "common/table/table.h"

/* Allocates the table's `fields` and `sources`, and fills in each field's name and type, and its
 * index in the schema, in the result's order. It sets `mask` and `padding` to those columns'
 * indexes in the schema, or to SIZE_MAX if there is none. Call before index_build. */
int fields_list(struct table *table, struct muster_error *error);

/* Fills in each field's shape, whether it has missing values, and where its values lie. Call after
 * index_build. */
int fields_describe(struct table *table, struct muster_error *error);

#endif
