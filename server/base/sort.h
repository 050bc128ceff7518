/* Stable radix sorts, ascending, on the pool. `scratch` is as large as `items`. */
#ifndef SERVER_BASE_SORT_H
#define SERVER_BASE_SORT_H

#include "server/base/pool.h"

struct keyed {
    uint64_t key;
    uint64_t payload;
};

void sort_u32(struct pool *pool, uint32_t *items, uint32_t *scratch, size_t count);
void sort_u64(struct pool *pool, uint64_t *items, uint64_t *scratch, size_t count);
void sort_keyed(struct pool *pool, struct keyed *items, struct keyed *scratch, size_t count);

#endif
