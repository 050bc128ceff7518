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

struct queued_query;

struct admin_server {
    struct admin admin;
    const char *disk_path;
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
    struct queued_query *queries;
    size_t query_count;
};

/* answer.c: answers an admin's request for `target`, after a pause that keeps admins from holding
 * jobs' locks for most of the time. */
struct reply admin_server_answer(struct admin_server *server, const char *target,
                                 const char *token);

/* clients.c: makes the timer that closes admins' expired connections. */
int admin_clients_init(struct admin_server *server, struct muster_error *error);

/* Admits an admin's connection. Makes a stream that closes its socket, which may be -1 for now. If
 * there are too many, the one that has been quiet longest goes: idle clients must not lock a health
 * probe out. The stream's owner sets its callbacks, and frees it on any event. Returns NULL if
 * there is no memory. */
struct bufferevent *admin_clients_admit(struct admin_server *server, int socket);

/* Notes that the client on `stream` has just asked something, and moves its deadline so that it has
 * time to read the answer. */
void admin_clients_extend(struct admin_server *server, const struct bufferevent *stream);

/* Closes every admin's connection, and frees the timer that expires them. */
void admin_clients_free(struct admin_server *server);

/* http.c: serves HTTP at that address. */
int http_start(struct admin_server *server, const char *address, struct muster_error *error);

/* queries.c: readies the admin server to take over the queries that come to the workers' port. */
int admin_queries_init(struct admin_server *server, struct muster_error *error);
/* Closes the sockets of the queries that are still unanswered, and frees their queue. */
void admin_queries_free(struct admin_server *server);

#endif
