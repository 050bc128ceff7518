/* Numbers as decimal text. All but decimal_general are several times faster than printf, and
 * ignore the locale. */
#ifndef COMMON_BASE_DECIMAL_H
#define COMMON_BASE_DECIMAL_H

#include <stdbool.h>

#include "common/base/base.h"

/* Each call may scribble on this many bytes. It returns the end of the text, which has no NUL. */
enum { DECIMAL_ROOM = 48 };

char *decimal_unsigned(char *out, uint64_t value);
char *decimal_signed(char *out, int64_t value);

/* The fewest digits that read back as this finite value, laid out as Python's repr does: "1.0",
 * "0.0001", "1e-05", "1.5e+16". decimal_prepare must have been called. */
char *decimal_double(char *out, double value);

/* Writes a C string as printf's %g does, with the fewest significant digits, but at least
 * `min_digits`, that read back as `value`: as a float if `single`, and else as a double. These are
 * not always decimal_double's digits: at 15, the least double is "4.94065645841247e-324". */
void decimal_general(char out[static DECIMAL_ROOM], double value, int min_digits, bool single);

/* May be called any number of times, from any thread. */
void decimal_prepare(void);

#endif
