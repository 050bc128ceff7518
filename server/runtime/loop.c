#include "server/runtime/loop.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/net/sockets.h"
#include "common/net/tls.h"
#include "server/connection/connection.h"

/* Has the callback of the alarm (a timer) that contains `waker` run soon on its event loop's
 * thread, whatever its deadline. Any thread may call it. */
static void alarm_wake(struct waker *waker)
{
    event_active(CONTAINER_OF(waker, struct alarm, waker)->wake, EV_READ, 0);
}

bool alarm_init(struct alarm *alarm, struct event_base *base, event_callback_fn callback,
                void *context)
{
    *alarm = (struct alarm){
        {alarm_wake}, evtimer_new(base, callback, context), evtimer_new(base, callback, context)};
    return alarm->timer && alarm->wake;
}

/* Even a deadline that has passed goes through the timer, so that other sockets get a turn. */
void alarm_set(struct alarm *alarm, int64_t deadline)
{
    if (deadline == NEVER) {
        event_del(alarm->timer);
        return;
    }
    int64_t delay_ms = deadline - clock_ms();
    timer_start(alarm->timer, MAX(delay_ms, 0));
}

void alarm_free(struct alarm *alarm)
{
    if (alarm->timer)
        event_free(alarm->timer);
    if (alarm->wake)
        event_free(alarm->wake);
}

/* One descriptor that the event loop is watching. */
struct watch {
    struct event *event;
    int fd;
    short events;
};

/* A connection, with what its thread's event loop needs to step it. */
struct peer {
    struct peer *prev, *next;
    struct loop *loop;
    struct connection connection;
    struct alarm alarm;
    struct watch control;
    struct watch link;
    int64_t login_check_at; /* NEVER once it is not among the pending logins */
};

struct loop {
    struct aggregator *aggregator;
    struct pending_logins *logins;
    struct event_base *base;
    pthread_t thread;
    pthread_mutex_t lock; /* guards the list */
    struct peer *peers;
};

static void step_peer(evutil_socket_t fd, short what, void *context);

/* Takes one descriptor out of the event loop, if it is being watched. */
static void stop_watching(struct watch *watch)
{
    if (watch->event)
        event_free(watch->event);
    watch->event = NULL;
}

/* Has the event loop serve the peer's connection whenever `fd` has any of poll's `events`. This
 * replaces the registration that `watch` held before. A negative `fd` watches nothing. Returns
 * false if there is no memory. */
static bool watch_descriptor(struct peer *peer, struct watch *watch, int fd, short events)
{
    if (watch->event && watch->fd == fd && watch->events == events)
        return true;
    stop_watching(watch);
    if (fd < 0)
        return true;
    int what = EV_PERSIST | (events & POLLIN ? EV_READ : 0) | (events & POLLOUT ? EV_WRITE : 0);
    *watch =
        (struct watch){event_new(peer->loop->base, fd, (short)what, step_peer, peer), fd, events};
    return watch->event && event_add(watch->event, NULL) == 0;
}

/* Stops watching a connection's descriptors. Once one is closed, another thread may get its number.
 */
static void unwatch_descriptors(struct connection *connection)
{
    struct peer *peer = CONTAINER_OF(connection, struct peer, connection);
    stop_watching(&peer->link);
    stop_watching(&peer->control);
}

/* Has the event loop watch the peer's control socket and data link for the events that each now
 * needs. Returns false if there is no memory. */
static bool watch_descriptors(struct peer *peer)
{
    const struct connection *connection = &peer->connection;
    const struct link *link = connection->link;
    return (!link || watch_descriptor(peer, &peer->link, link->fd, link->events)) &&
           watch_descriptor(peer, &peer->control, channel_descriptor(&connection->channel),
                            connection_events(connection));
}

/* Takes the peer out of the count of pending logins, if it is still in it. */
static void end_pending_login(struct peer *peer)
{
    if (peer->login_check_at != NEVER)
        peer->loop->logins->count--;
    peer->login_check_at = NEVER;
}

/* Notes a peer's login, or closes its connection if it is slow to log in and others need its
 * place. Call it again at peer->login_check_at. */
static void check_pending_login(struct peer *peer, int64_t now)
{
    struct connection *connection = &peer->connection;
    const struct pending_logins *logins = peer->loop->logins;
    if (connection->state == CONNECTION_ACTIVE)
        end_pending_login(peer);
    if (now < peer->login_check_at)
        return;
    peer->login_check_at = now + CROWDED_LOGIN_MS;
    if (connection->state != CONNECTION_NEW || now >= logins->crowded_until)
        return;
    struct muster_error reason;
    error_set(&reason, 0, "it was slow to log in, and only %zu connections may wait to do so",
              logins->limit);
    connection_count_refusal(connection, reason.message, now);
    connection_close(connection, now);
}

/* Closes a peer's connection, takes it off its ingest thread's list, and frees it. */
static void peer_free(struct peer *peer)
{
    connection_close(&peer->connection, clock_ms());
    end_pending_login(peer);
    alarm_free(&peer->alarm);
    pthread_mutex_lock(&peer->loop->lock);
    DOUBLY_REMOVE(peer->loop->peers, peer);
    pthread_mutex_unlock(&peer->loop->lock);
    free(peer);
}

/* Event loop callback: lets the connection of the peer `context` read, write and answer, when one
 * of its descriptors is ready or its timer fires. Then renews the watches and the timer, or frees
 * the peer if the connection has closed. */
static void step_peer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct peer *peer = context;
    int64_t now = clock_ms();
    int64_t deadline = connection_step(&peer->connection, now);
    check_pending_login(peer, now);
    if (peer->connection.state != CONNECTION_CLOSED && watch_descriptors(peer))
        alarm_set(&peer->alarm, MIN(deadline, peer->login_check_at));
    else
        peer_free(peer);
}

void format_peer(int socket, char out[static PEER_TEXT_BYTES])
{
    struct address address;
    char text[ADDRESS_TEXT_BYTES] = "";
    if (socket_address(socket, true, &address, NULL) == 0)
        address_format(&address, text);
    snprintf(out, PEER_TEXT_BYTES, "%.*s", PEER_TEXT_BYTES - 1, text);
}

void loop_adopt(struct loop *loop, int socket)
{
    struct stream *stream;
    if (tls_accept(socket, &loop->aggregator->keyring, &stream, NULL) != 0)
        return;
    struct peer *peer = calloc(1, sizeof *peer);
    if (!peer || !alarm_init(&peer->alarm, loop->base, step_peer, peer)) {
        if (peer)
            alarm_free(&peer->alarm);
        free(peer);
        stream_close(stream);
        return;
    }
    peer->loop = loop;
    peer->login_check_at = clock_ms() + CROWDED_LOGIN_MS;
    loop->logins->count++;
    connection_init(&peer->connection, loop->aggregator, stream, &peer->alarm.waker, clock_ms());
    format_peer(socket, peer->connection.peer);
    peer->connection.unwatch = unwatch_descriptors;
    pthread_mutex_lock(&loop->lock);
    DOUBLY_PREPEND(loop->peers, peer);
    pthread_mutex_unlock(&loop->lock);
    alarm_wake(&peer->alarm.waker);
}

/* The body of a thread that serves workers' connections: runs the event loop `argument` until it is
 * stopped. */
static void *run_ingest_thread(void *argument)
{
    struct loop *loop = argument;
    event_base_loop(loop->base, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static void loop_free(struct loop *loop)
{
    if (loop->base)
        event_base_free(loop->base);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

int loop_start(struct aggregator *aggregator, struct pending_logins *logins, struct loop **out,
               struct muster_error *error)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return FAIL_MEMORY(error);
    loop->aggregator = aggregator;
    loop->logins = logins;
    pthread_mutex_init(&loop->lock, NULL);
    loop->base = event_base_new();
    if (!loop->base || pthread_create(&loop->thread, NULL, run_ingest_thread, loop) != 0) {
        int status = loop->base ? FAIL_START(error, "cannot start an ingest thread")
                                : FAIL_ERRNO(error, "cannot make an event loop");
        loop_free(loop);
        return status;
    }
    pthread_setname_np(loop->thread, "muster-ingest");
    *out = loop;
    return 0;
}

void loop_stop(struct loop *loop)
{
    event_base_loopexit(loop->base, NULL);
    pthread_join(loop->thread, NULL);
    for (struct peer *peer = loop->peers, *next; peer; peer = next) {
        next = peer->next;
        peer_free(peer);
    }
    loop_free(loop);
}
