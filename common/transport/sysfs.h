/* Reading sysfs attributes. A file that is missing or cannot be read counts as empty. */
#ifndef COMMON_TRANSPORT_SYSFS_H
#define COMMON_TRANSPORT_SYSFS_H

#include <stdbool.h>

#include "common/base/base.h"

/* Reads the file at the formatted path into `out`. Returns whether it had any text. */
bool sysfs_read(char *out, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

/* The number, decimal or with 0x, that begins the file `name` in `directory`, or 0. */
long sysfs_number(const char *directory, const char *name);

#endif
