/* Converts the pushed columns whose field has since taken a type that is stored differently. */
#ifndef COMMON_TABLE_CONVERSIONS_H
#define COMMON_TABLE_CONVERSIONS_H

#include "common/table/table.h"

/* Replaces each of the table's chunks that needs it with a copy that the table owns. In that, times
 * have their field's unit, integers among decimals are decimals, and a column of only NaNs among
 * values of another type is absent. Other columns still borrow their bytes. */
int convert_chunks(struct table *table, struct muster_error *error);

#endif
