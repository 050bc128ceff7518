/* Logical types: the timestamps, dates, times, durations and decimals that a column's integers or
 * text stand for. muster/types.h lists them. NULL means that a column has none.
 *
 * All functions but logical_is_valid take only logical types that it has accepted. */
#ifndef COMMON_COLUMNS_LOGICAL_H
#define COMMON_COLUMNS_LOGICAL_H

#include "common/columns/column.h"

enum {
    MAX_LOGICAL_TYPE_BYTES = 47,
    MAX_DECIMAL_DIGITS = 76,
    LOGICAL_TEXT_BYTES = 96, /* holds any value or description as text, with its NUL */
};

static inline bool logical_is_decimal(const char *logical)
{
    return logical && logical[0] == 'd';
}

/* Whether untrusted text is a logical type that elements of `type` can hold. */
bool logical_is_valid(const char *logical, uint32_t type);

/* Writes to `out` the logical type that holds the values of both, and returns false if there is
 * none. Decimals widen, times of 64 bits take the finer unit, and timestamps of different zones
 * take UTC. `out` may be `a` or `b`. */
bool logical_merge(const char *a, const char *b, char out[static MAX_LOGICAL_TYPE_BYTES + 1]);

/* How many of the units of `fine` one unit of `coarse` has. It is 1 unless both are times, and the
 * unit of `fine` is finer. */
uint64_t logical_unit_ratio(const char *coarse, const char *fine);

/* Writes a logical type as people read it, such as "timestamp[us, UTC]", and returns `text`. */
const char *logical_name(const char *logical, char text[static LOGICAL_TEXT_BYTES]);

/* The name of a column's logical type, which is stored in `text`, or of `type` if it has none. */
static inline const char *logical_describe(const char *logical, uint32_t type,
                                           char text[static LOGICAL_TEXT_BYTES])
{
    return logical ? logical_name(logical, text) : type_name(type);
}

/* Writes an element of a column that has a logical type as text, and returns the length. Times are
 * in ISO 8601, and in UTC if they have a zone. A decimal has all the digits of its scale.
 * `logical` is the column's own, or one that was merged with it. */
size_t logical_format(const char *logical, const struct column *column, int64_t index,
                      char text[static LOGICAL_TEXT_BYTES]);

/* Whether untrusted text is a decimal in its shortest form, within the type's precision and
 * scale. */
bool logical_decimal_fits(const char *logical, const uint8_t *text, size_t size);

/* The bytes that Arrow gives each value of a decimal type. */
size_t logical_decimal_size(const char *logical);

/* Writes an element of a column of decimals as Arrow has it: the two's complement of its unscaled
 * integer, in logical_decimal_size bytes. */
void logical_decimal_to_arrow(const struct column *column, int64_t index, uint8_t *out);

/* The double that is nearest to an element of a column of decimals. */
double logical_decimal_to_double(const struct column *column, int64_t index);

/* Writes bytes that sort as the values of decimals do, and returns how many. */
size_t logical_decimal_sort_bytes(const uint8_t *text, size_t size,
                                  uint8_t out[static LOGICAL_TEXT_BYTES]);

#endif
