/* The thread that answers admins, over HTTP and for the command line. Nothing that they do, or fail
 * to do, reaches an ingest thread. */
#ifndef SERVER_RUNTIME_ADMIN_SERVER_ADMIN_SERVER_H
#define SERVER_RUNTIME_ADMIN_SERVER_ADMIN_SERVER_H

#include "common/net/sockets.h"
#include "server/admin/admin.h"
#include "server/runtime/secret_watch.h"

struct admin_server;

struct admin_server_config {
    const char *http; /* HOST:PORT, or NULL */
    const char *disk_path;
    uint64_t memory_budget;
    struct secret_watch *secret_watch; /* or NULL */
};

/* Starts the thread that answers admins. It begins as RECOVERING, and looks at no job until its
 * readiness is changed. */
int admin_server_start(struct aggregator *aggregator, const struct admin_server_config *config,
                       struct admin_server **out, struct muster_error *error);

/* Sets whether admins are told that the aggregator is recovering, ready or draining. */
void admin_server_set_readiness(struct admin_server *server, enum readiness readiness);

/* The handler to which the aggregator passes the admins' queries that come to the workers' port. */
struct query_handler *admin_server_query_handler(struct admin_server *server);

/* Where HTTP is served, or NULL. */
const char *admin_server_http_address(const struct admin_server *server);

/* Ends the admin thread and frees the server. Call once no connection can hand it a query. Accepts
 * NULL. */
void admin_server_stop(struct admin_server *server);

#endif
