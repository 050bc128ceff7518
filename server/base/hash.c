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

struct hash_digest hash_digest(const void *bytes, size_t size, uint64_t scope)
{
    XXH128_hash_t of_bytes = XXH3_128bits_withSeed(bytes, size, table_seed);
    const uint64_t parts[] = {of_bytes.low64, of_bytes.high64, scope};
    XXH128_hash_t whole = XXH3_128bits_withSeed(parts, sizeof parts, table_seed);
    return (struct hash_digest){whole.low64, whole.high64};
}
