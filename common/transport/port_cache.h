/* Keeps a transport's list of RDMA ports for a moment. Reading it takes a NIC's firmware some
 * milliseconds, and every worker of a large job asks for it at the same time. */
#ifndef COMMON_TRANSPORT_PORT_CACHE_H
#define COMMON_TRANSPORT_PORT_CACHE_H

#include "common/transport/ports.h"
#include "common/transport/transport.h"

struct port_cache;

/* Makes a cache that reads a list again once it is `max_age_ms` old. Returns NULL if there is no
 * memory. */
struct port_cache *port_cache_new(int64_t max_age_ms);

/* As the transport's `list_ports`, from any thread. The transport and the settings must be the same
 * in every call. With a NULL cache, it always reads. */
int port_cache_list(struct port_cache *cache, const struct transport *transport,
                    const struct rdma_settings *settings, int control,
                    struct rdma_port ports[static MAX_RDMA_PORTS], size_t *count,
                    struct muster_error *error);

/* Frees a cache, which may be NULL. */
void port_cache_free(struct port_cache *cache);

#endif
