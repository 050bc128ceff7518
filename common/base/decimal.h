/* Numbers as decimal text. All but decimal_general are several times faster than printf, and
 * ignore the locale. */
#ifndef COMMON_BASE_DECIMAL_H
#define COMMON_BASE_DECIMAL_H

#include <stdbool.h>

#include "common/base/base.h"

/* Each function may overwrite this many bytes at `out`. All but decimal_general return the end of
 * the text, which has no NUL. */
enum { DECIMAL_BUFFER_BYTES = 48 };

/* Writes an integer's decimal digits. */
char *decimal_unsigned(char *out, uint64_t value);

/* Writes an integer's decimal digits, after a minus sign if it is negative. */
char *decimal_signed(char *out, int64_t value);

/* Writes the fewest digits that read back as this finite value, laid out as Python's repr does:
 * "1.0", "0.0001", "1e-05", "1.5e+16". decimal_prepare must have been called. */
char *decimal_double(char *out, double value);

/* Writes a C string as printf's %g does, with the fewest significant digits, but at least
 * `min_digits`, that read back as `value`: as a float if `single`, and else as a double. These are
 * not always decimal_double's digits: at 15, the least double is "4.94065645841247e-324". */
void decimal_general(char out[static DECIMAL_BUFFER_BYTES], double value, int min_digits,
                     bool single);

/* Builds the table that decimal_double needs. It may be called any number of times, from any
 * thread. */
void decimal_prepare(void);

#endif
