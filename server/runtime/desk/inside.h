/* Shared by the files that make up the desk. All of it is for the desk's thread. */
#ifndef SERVER_RUNTIME_DESK_INSIDE_H
#define SERVER_RUNTIME_DESK_INSIDE_H

#include <event2/bufferevent.h>
#include <event2/http.h>

#include "server/runtime/desk/desk.h"
#include "server/runtime/loop.h"

/* A connection. libevent's HTTP bounds neither their number nor the time that one may trickle for,
 * and does not say when one ends. So each is held by a reference of ours, and looked in on. */
struct watcher {
    struct bufferevent *stream; /* NULL if the place is free */
    int64_t heard_at;           /* when it connected, or last asked */
    int64_t deadline;
};

struct inquiry;

struct desk {
    struct admin admin;
    const char *disk_path;
    struct event_base *base;
    pthread_t thread;
    bool running;
    int64_t answered_at;

    struct watcher watchers[MAX_WATCHERS];
    struct event *sweeper;

    struct evhttp *http;
    char http_address[ADDRESS_TEXT_BYTES];

    struct answerer answerer;
    struct event *doorbell;
    pthread_mutex_t lock; /* guards these two, which ingest threads add to */
    struct inquiry *inquiries;
    size_t inquiry_count;
};

/* desk.c: as admin_answer, once others have had their turn at the aggregator's lock. */
struct reply desk_answer(struct desk *desk, const char *target, const char *token);

/* watchers.c */

int watchers_init(struct desk *desk, struct muster_error *error);

/* Makes a stream that closes its socket, which may be -1 for now. If there are too many, the one
 * that has been quiet longest goes: idle clients must not lock a health probe out. The stream's
 * owner sets its callbacks, and frees it on any event. Returns NULL if there is no memory. */
struct bufferevent *watchers_admit(struct desk *desk, int socket);

/* It has asked something, and so has longer. */
void watchers_extend(struct desk *desk, const struct bufferevent *stream);

void watchers_free(struct desk *desk);

/* http.c */
int http_start(struct desk *desk, const char *address, struct muster_error *error);

/* inquiries.c: questions that came to the workers' port. */
int inquiries_init(struct desk *desk, struct muster_error *error);
void inquiries_free(struct desk *desk);

#endif
