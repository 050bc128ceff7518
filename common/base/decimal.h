/* Numbers as decimal text. All but decimal_general are several times faster than printf, and
 * ignore the locale. */
#ifndef COMMON_BASE_DECIMAL_H
#define COMMON_BASE_DECIMAL_H

#include <stdbool.h>

#include "common/base/base.h"

/* Each function may overwrite this many bytes at `out`. All but decimal_general return the end of
 * the text, which has no NUL. */
enum { DECIMAL_BUFFER_BYTES = 48 };

/* Writes an integer in decimal, with no NUL, and returns the end of the text. */
char *decimal_unsigned(char *out, uint64_t value);

/* Writes an integer in decimal, with any minus sign and no NUL, and returns the end of the text. */
char *decimal_signed(char *out, int64_t value);

/* Writes the fewest digits that read back as this finite value, laid out as Python's repr does:
 * "1.0", "0.0001", "1e-05", "1.5e+16". Returns the end of the text, which has no NUL.
 * decimal_prepare must have been called. */
char *decimal_double(char *out, double value);

/* Formats `value` as printf's %g does, with the fewest significant digits, from `min_digits` up,
 * that parse back to the same value: as a float if `single`, and else as a double. These are not
 * always the shortest digits: from 15 up, 5e-324 becomes "4.94065645841247e-324". */
void decimal_general(char out[static DECIMAL_BUFFER_BYTES], double value, int min_digits,
                     bool single);

/* Builds the table of powers of ten that formatting a double with decimal_double needs. It may be
 * called any number of times, from any thread. */
void decimal_prepare(void);

#endif
