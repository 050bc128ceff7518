/* Large blocks of memory. Touching a page for the first time costs several times as much as
 * filling it, so blocks that are given back are kept for the next taker, up to a bound. */
#ifndef SERVER_BASE_PAGES_H
#define SERVER_BASE_PAGES_H

#include "common/error.h"

/* Returns uninitialised memory, or NULL. */
void *pages_take(size_t size);

/* As pages_take, with an error that says how much `purpose` needed. */
void *pages_take_for(size_t size, const char *purpose, struct muster_error *error);

/* Accepts NULL. */
void pages_give(void *memory);

#endif
