/* Shared by the files that make up the admin server. All of it is for that thread. */
#ifndef SERVER_RUNTIME_ADMIN_SERVER_PRIVATE_H
#define SERVER_RUNTIME_ADMIN_SERVER_PRIVATE_H

#include <event2/bufferevent.h>
#include <event2/http.h>

#include "server/runtime/admin_server/admin_server.h"
#include "server/runtime/loop.h"

/* An admin's connection. libevent's HTTP bounds neither their number nor the time that one may
 * trickle for, and does not say when one ends. So each is held by a reference of ours, and checked
 * on a timer. */
struct admin_client {
    struct bufferevent *stream; /* NULL if the place is free */
    int64_t heard_at;           /* when it connected, or last asked */
    int64_t deadline;
};

struct admin_connection;

struct admin_server {
    struct admin admin;
    const char *disk_path;
    struct secret_watch *secret_watch;
    struct event_base *base;
    pthread_t thread;
    bool running;
    int64_t answered_at;

    struct admin_client clients[MAX_ADMIN_CLIENTS];
    struct event *sweeper;

    struct evhttp *http;
    char http_address[ADDRESS_TEXT_BYTES];

    struct query_handler query_handler;
    struct event *queries_ready;
    pthread_mutex_t lock; /* guards these two, which ingest threads add to */
    struct admin_connection *queries;
    size_t query_count;
    struct admin_connection *answered; /* whose answers are still being sent, the oldest first */
};

/* answer.c */

/* Returns the reply to an admin's request on `socket` for the URL `target`, made with the bearer
 * `token` or NULL. It may first sleep, so that admins hold jobs' locks for at most about a tenth of
 * the time. */
struct reply admin_server_answer(struct admin_server *server, const char *target, const char *token,
                                 int socket);

/* clients.c */

/* Makes the timer that closes admins' expired connections. */
int admin_clients_init(struct admin_server *server, struct muster_error *error);

/* Adds an admin's connection to the table of clients, and returns a bufferevent that owns `socket`,
 * which may be -1 and set later. Returns NULL if there is no memory. If the table is full, the
 * client that has been quiet longest is closed: idle clients must not lock a health probe out. The
 * caller sets the callbacks, and frees the bufferevent on any error or end of file. */
struct bufferevent *admin_clients_admit(struct admin_server *server, int socket);

/* Notes that the client on `stream` has just asked something, and moves its deadline so that it has
 * time to read the answer. */
void admin_clients_extend(struct admin_server *server, const struct bufferevent *stream);

/* Closes every admin's connection, and frees the timer that expires them. */
void admin_clients_free(struct admin_server *server);

/* http.c */

/* Starts serving admins over HTTP at `address`, a HOST:PORT, on the admin server's event loop. */
int http_start(struct admin_server *server, const char *address, struct muster_error *error);

/* queries.c */

/* Sets up the queue by which the admin server takes over the admins' queries that arrive on the
 * workers' port, as those of `muster ls` do. */
int admin_queries_init(struct admin_server *server, struct muster_error *error);
/* Closes the connections of all queries, answered or not. */
void admin_queries_free(struct admin_server *server);

#endif
