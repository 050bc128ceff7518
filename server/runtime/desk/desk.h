/* The thread that answers those who watch, over HTTP and for the command line. Nothing that they
 * do, or fail to do, reaches an ingest thread. */
#ifndef SERVER_RUNTIME_DESK_DESK_H
#define SERVER_RUNTIME_DESK_DESK_H

#include "common/net/sockets.h"
#include "server/admin/admin.h"

struct desk;

struct desk_config {
    const char *http; /* HOST:PORT, or NULL */
    const char *disk_path;
    uint64_t memory_budget;
};

/* It begins as RECOVERING, and leaves the aggregator alone until it is told otherwise. */
int desk_start(struct aggregator *aggregator, const struct desk_config *config, struct desk **out,
               struct muster_error *error);

void desk_set_readiness(struct desk *desk, enum readiness readiness);

struct answerer *desk_answerer(struct desk *desk);

/* Where HTTP is served, or NULL. */
const char *desk_http_address(const struct desk *desk);

/* Call once no connection can hand it a question. Accepts NULL. */
void desk_stop(struct desk *desk);

#endif
