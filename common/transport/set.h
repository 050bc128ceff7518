/* Sets of transports, as --transports and MUSTER_TRANSPORT give them. A set has one bit for each of
 * transport_names. */
#ifndef COMMON_TRANSPORT_SET_H
#define COMMON_TRANSPORT_SET_H

#include <stdbool.h>

#include "common/base/error.h"

enum { TRANSPORT_COUNT = 4, ALL_TRANSPORTS = (1 << TRANSPORT_COUNT) - 1 };

/* The transports, in the order in which `auto` tries them. Ends in NULL. */
extern const char *const transport_names[TRANSPORT_COUNT + 1];

/* The set of only that transport, or 0 if none has that name. */
uint32_t transport_bit(const char *name);

/* Whether that transport is in a module, which must be loaded before use. */
bool transport_is_module(const char *name);

/* Parses names with commas or blanks between them, in any order and case. "auto" alone, or a NULL
 * `text`, gives 0. `source` names the setting in errors. */
int transport_set_parse(const char *text, const char *source, uint32_t *out,
                        struct muster_error *error);

struct transport_set_text {
    char text[32];
};

/* The names in a set, best first and with commas between them, or "none". */
struct transport_set_text transport_set_text(uint32_t set);

#endif
