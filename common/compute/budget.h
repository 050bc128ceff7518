/* The memory that --memory limits: rows, indexes and the scratch of metrics. Touching a page for
 * the first time costs several times as much as filling it, so large blocks that are freed are
 * cached for reuse, within the same limit. */
#ifndef COMMON_COMPUTE_BUDGET_H
#define COMMON_COMPUTE_BUDGET_H

#include "common/base/error.h"

/* Sets how many bytes may be allocated at once. Call before any thread starts; until then there is
 * no limit. */
void budget_set_limit(size_t size);

/* How many bytes may be allocated at once. */
size_t budget_limit(void);

/* How many bytes currently count against the process's memory limit. Any thread may ask. */
size_t budget_in_use(void);

/* Allocates uninitialised memory that counts against the process's memory limit. Returns NULL if it
 * would pass the limit, or the system has none. Free it with budget_free. */
void *budget_alloc(size_t size);

/* Allocates uninitialised memory within the budget, or returns NULL with an error that says how
 * much `purpose` needed. */
void *budget_alloc_for(size_t size, const char *purpose, struct muster_error *error);

/* Allocates uninitialised memory, or returns NULL if more than half of the budget would then be in
 * use. For data that can go to disk instead. */
void *budget_alloc_if_ample(size_t size);

/* Frees memory from any budget_alloc function. Accepts NULL. */
void budget_free(void *memory);

#endif
