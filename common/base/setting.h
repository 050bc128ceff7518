/* Settings as people type them, in flags, variables and files. `source` names one in errors. */
#ifndef COMMON_BASE_SETTING_H
#define COMMON_BASE_SETTING_H

#include "common/base/error.h"

/* The value of an environment variable, or NULL if it is unset or blank. */
const char *setting_variable(const char *name);

/* Copies `text` to `out` without the blanks, line ends and byte-order mark around it. Fails if it
 * does not fit. `source` names the setting in errors. */
int setting_trim(const char *text, const char *source, char *out, size_t capacity,
                 struct muster_error *error);

/* Reads a small text file into `out`, without the blanks, line ends and byte-order mark around the
 * text. Fails if it is binary or does not fit. `source` names the setting in errors. */
int setting_read_file(const char *path, const char *source, char *out, size_t capacity,
                      struct muster_error *error);

/* Parses a decimal integer, and fails unless it lies from `min` to `max`. `source` names the
 * setting in errors. */
int setting_integer(const char *text, const char *source, int64_t min, int64_t max, int64_t *out,
                    struct muster_error *error);

/* Parses a size in bytes: "65536", "64k", "1.5 GB", "4GiB". Every unit is a power of 1,024. Fails
 * unless it lies from `min` to `max`. `source` names the setting in errors. */
int setting_size(const char *text, const char *source, uint64_t min, uint64_t max, uint64_t *out,
                 struct muster_error *error);

/* Parses a duration: "30", "0.5", "500ms", "30s", "10m", "2h", "7d". A bare number is seconds.
 * Fails unless it lies from `min_ms` to a year. `source` names the setting in errors. */
int setting_duration(const char *text, const char *source, int64_t min_ms, int64_t *out_ms,
                     struct muster_error *error);

#endif
