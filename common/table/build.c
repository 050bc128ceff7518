#include "common/table/conversions.h"
#include "common/table/fields.h"
#include "common/table/index.h"
#include "common/table/repeated_values.h"

int table_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error)
{
    TRY(convert_chunks(table, error));
    TRY(fields_list(table, error));
    TRY(index_build(table, key, pool, error));
    repeated_values_describe(table);
    return fields_describe(table, error);
}
