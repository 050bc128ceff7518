#include "common/transport/port_cache.h"

#include <pthread.h>
#include <stdlib.h>

struct cached_list {
    struct address host; /* of the control connections that it is for, since that picks the GIDs */
    int64_t stale_at;    /* 0 if it has never been read */
    int status;
    struct muster_error problem;
    size_t count;
    struct rdma_port ports[MAX_RDMA_PORTS];
};

struct port_cache {
    pthread_mutex_t lock; /* held while a list is read, so that other threads share that reading */
    int64_t max_age_ms;
    struct cached_list lists[MAX_ADDRESSES];
};

struct port_cache *port_cache_new(int64_t max_age_ms)
{
    struct port_cache *cache = calloc(1, sizeof *cache);
    if (cache) {
        pthread_mutex_init(&cache->lock, NULL);
        cache->max_age_ms = max_age_ms;
    }
    return cache;
}

/* Finds that host's list. If it has none, it takes the place of the oldest, and is stale. */
static struct cached_list *list_for(struct port_cache *cache, const struct address *host)
{
    struct cached_list *oldest = cache->lists;
    for (struct cached_list *list = oldest; list < cache->lists + COUNT_OF(cache->lists); list++) {
        if (list->stale_at && address_same_host(&list->host, host))
            return list;
        if (list->stale_at < oldest->stale_at)
            oldest = list;
    }
    oldest->host = *host;
    oldest->stale_at = 0;
    return oldest;
}

int port_cache_list(struct port_cache *cache, const struct transport *transport,
                    const struct rdma_settings *settings, int control,
                    struct rdma_port ports[static MAX_RDMA_PORTS], size_t *count,
                    struct muster_error *error)
{
    struct address host;
    if (!cache || socket_address(control, false, &host, NULL) != 0)
        return transport->list_ports(settings, control, ports, count, error);
    pthread_mutex_lock(&cache->lock);
    struct cached_list *list = list_for(cache, &host);
    if (clock_ms() >= list->stale_at) {
        list->status =
            transport->list_ports(settings, control, list->ports, &list->count, &list->problem);
        list->stale_at = clock_ms() + cache->max_age_ms;
    }
    int status = list->status;
    *count = status == 0 ? list->count : 0;
    memcpy(ports, list->ports, *count * sizeof *ports);
    if (status != 0 && error)
        *error = list->problem;
    pthread_mutex_unlock(&cache->lock);
    return status;
}

void port_cache_free(struct port_cache *cache)
{
    if (cache)
        pthread_mutex_destroy(&cache->lock);
    free(cache);
}
