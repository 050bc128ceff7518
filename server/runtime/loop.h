/* An ingest thread: an event loop that steps its connections when they have something to do. */
#ifndef SERVER_RUNTIME_LOOP_H
#define SERVER_RUNTIME_LOOP_H

#include <event2/event.h>

#include "server/base/audit.h"
#include "server/job/aggregator.h"
#include "server/runtime/pending_logins.h"

/* Has a libevent timer fire after that long. */
static inline void timer_start(struct event *timer, int64_t delay_ms)
{
    struct timeval delay = {delay_ms / 1000, delay_ms % 1000 * 1000};
    evtimer_add(timer, &delay);
}

/* Calls back on its loop's thread at a deadline, or sooner if any thread uses the waker. */
struct alarm {
    struct waker waker;
    struct event *timer;
    struct event *wake; /* apart, because setting a timer again cancels its activation */
};

/* Sets up an alarm: a timer that calls `callback` on the thread of `base` at a deadline, or sooner
 * if another thread wakes it. Returns false if there is no memory. Call alarm_free even then. */
bool alarm_init(struct alarm *alarm, struct event_base *base, event_callback_fn callback,
                void *context);

/* Replaces the alarm's deadline, which may be NEVER. */
void alarm_set(struct alarm *alarm, int64_t deadline);
void alarm_free(struct alarm *alarm);

struct loop;

/* Starts an ingest thread that has no connections yet. It keeps `logins` up to date. */
int loop_start(struct aggregator *aggregator, struct pending_logins *logins, struct loop **out,
               struct muster_error *error);

/* Hands a connected socket to the ingest thread, as a new connection. Any thread may call it. */
void loop_adopt(struct loop *loop, int socket);

/* Ends the ingest thread, closes its connections and frees the loop. */
void loop_stop(struct loop *loop);

/* Writes the HOST:PORT of a socket's other end, or "" if it has already reset the connection. */
void format_peer(int socket, char out[static PEER_TEXT_BYTES]);

#endif
