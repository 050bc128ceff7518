#include "server/base/hash.h"

#include "server/base/xxh3.h"

static uint64_t table_seed;

void hash_set_seed(uint64_t seed)
{
    table_seed = seed;
}

unsigned hash_bytes(const void *bytes, size_t size)
{
    return (unsigned)XXH3_64bits_withSeed(bytes, size, table_seed);
}
