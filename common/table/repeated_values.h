/* The step of table_build that looks at the values which a push gave once for all its rows. Such a
 * value may be each row's own, as a label is, or describe the push, as a batch's mean loss does. */
#ifndef COMMON_TABLE_REPEATED_VALUES_H
#define COMMON_TABLE_REPEATED_VALUES_H

#include "common/table/table.h"

/* Flags each numeric column that some push gave as one value for several rows, and notes whether
 * that is a constant or may be a statistic of the batch, such as its mean loss, which may include
 * dropped rows. Does nothing if the table is set to take such values as each row's own. Call it
 * after the rows are indexed. */
void repeated_values_describe(struct table *table);

/* How many of the table's rows came from the chunk at that index. */
size_t table_rows_from_chunk(const struct table *table, size_t chunk);

/* Whether the chunk at that index gave one value of the schema's `field` for several rows, and one
 * of those is in the table. */
bool table_has_repeated_value(const struct table *table, size_t chunk, size_t field);

#endif
