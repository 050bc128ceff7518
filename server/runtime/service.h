/* The aggregator on real sockets and threads. The caller's thread accepts connections and keeps
 * time, and each ingest thread owns the connections that it is dealt. */
#ifndef SERVER_RUNTIME_SERVICE_H
#define SERVER_RUNTIME_SERVICE_H

#include <event2/event.h>

#include "common/base/buffer.h"
#include "common/net/sockets.h"
#include "common/transport/rdma_settings.h"
#include "server/job/aggregator.h"
#include "server/runtime/secret_watch.h"

struct service;

struct service_config {
    const char *listen;
    const char *http; /* or NULL */
    struct secrets secrets;
    struct secret_file secret_file; /* that they came from, to read again */
    int64_t lease_ms;
    size_t threads; /* in the pool; 0 for one a core */
    struct policy policy;
    struct transport_policy transports;
    struct rdma_settings rdma;
    bool embedded;
    const char *run_id; /* see struct aggregator; it must outlive the service */
    uint64_t memory;
    const char *data_dir;  /* or NULL, and then: */
    const char *spill_dir; /* or NULL for the default */
    enum sync_mode sync_mode;
    int64_t sync_ms; /* for SYNC_PERIODIC */
};

/* Starts an aggregator: listens for workers, recovers from any journal, and starts the threads.
 * Connections are accepted only while the caller runs the event loop that service_base returns. */
int service_start(const struct service_config *config, struct service **out,
                  struct muster_error *error);

/* The main thread's event loop, which the caller runs. */
struct event_base *service_base(const struct service *service);

/* The addresses that workers should connect to, as a list of HOST:PORT with commas. If the
 * aggregator listens on a wildcard, these are the host's own addresses. */
const char *service_address(const struct service *service);

/* Where HTTP is served, or NULL. */
const char *service_http_address(const struct service *service);

/* Whether any worker is connected, or any dataset still expects one. If so, writes which to `why`,
 * which must be empty. */
bool service_is_needed(struct service *service, struct buffer *why);

/* Whether any dataset that ranks are done with is still waiting for its metrics to be computed, or
 * for its output file to be written. If so, writes which to `why`, which must be empty. */
bool service_is_scoring(struct service *service, struct buffer *why);

/* Does aggregator_end_block for the service's aggregator. */
void service_end_block(struct service *service, uint32_t pid);

/* Begins or continues a graceful shutdown: health probes are told that the aggregator is draining.
 * It admits no new job from now on, and returns whether there are still workers to wait for. */
bool service_drain(struct service *service);

/* Closes the listeners and every worker's connection, and syncs what this process has written to
 * the journal, unless that is never synced. The process may then exit with no loss. */
void service_close(struct service *service);

/* After service_close: waits for the work that is under way, which may take long, ends the threads,
 * and frees the service. */
void service_free(struct service *service);

#endif
