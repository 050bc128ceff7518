#include "common/metrics/engine/scoring.h"

void *sort_cache_get(struct scoring *scoring, void (*release)(void *))
{
    if (scoring->cache->release != release)
        return NULL;
    scoring->coverage = scoring->cache->coverage;
    return scoring->cache->data;
}

void sort_cache_put(struct scoring *scoring, void *data, void (*release)(void *))
{
    sort_cache_clear(scoring->cache);
    *scoring->cache = (struct sort_cache){data, release, scoring->coverage};
}

void sort_cache_clear(struct sort_cache *cache)
{
    if (cache->release)
        cache->release(cache->data);
    *cache = (struct sort_cache){0};
}
