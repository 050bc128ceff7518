/* Bounds how many connections the desk has, and for how long. */
#include "server/runtime/desk/inside.h"

enum { SWEEP_MS = 100 };

/* Freeing a stream clears its callbacks, even while a reference keeps it. */
static bool has_ended(const struct watcher *watcher)
{
    bufferevent_event_cb on_event;
    bufferevent_getcb(watcher->stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void dismiss(struct watcher *watcher)
{
    if (!has_ended(watcher))
        bufferevent_trigger_event(watcher->stream, BEV_EVENT_ERROR | BEV_EVENT_READING, 0);
    bufferevent_decref(watcher->stream);
    watcher->stream = NULL;
}

/* Returns a place that is free, or else the one that has been quiet for longest. */
static struct watcher *sweep(struct desk *desk)
{
    int64_t now = clock_ms();
    struct watcher *best = desk->watchers;
    bool any = false;
    for (struct watcher *at = desk->watchers; at < desk->watchers + MAX_WATCHERS; at++) {
        if (at->stream && (has_ended(at) || now >= at->deadline))
            dismiss(at);
        any |= at->stream != NULL;
        if (best->stream && (!at->stream || at->heard_at < best->heard_at))
            best = at;
    }
    if (any)
        timer_start(desk->sweeper, SWEEP_MS);
    return best;
}

static void on_sweeper(evutil_socket_t unused, short what, void *desk)
{
    (void)unused, (void)what;
    sweep(desk);
}

int watchers_init(struct desk *desk, struct muster_error *error)
{
    desk->sweeper = evtimer_new(desk->base, on_sweeper, desk);
    return desk->sweeper ? 0 : FAIL_MEMORY(error);
}

struct bufferevent *watchers_admit(struct desk *desk, int socket)
{
    struct watcher *place = sweep(desk);
    if (place->stream)
        dismiss(place);
    struct bufferevent *stream = bufferevent_socket_new(desk->base, socket, BEV_OPT_CLOSE_ON_FREE);
    if (!stream)
        return NULL;
    /* Requests that are sent ahead of their answers wait in the kernel. */
    bufferevent_setwatermark(stream, EV_READ, 0, 2 * MAX_HTTP_HEAD_BYTES);
    bufferevent_incref(stream);
    int64_t now = clock_ms();
    *place = (struct watcher){stream, now, now + WATCHER_ASK_MS};
    timer_start(desk->sweeper, SWEEP_MS);
    return stream;
}

void watchers_extend(struct desk *desk, const struct bufferevent *stream)
{
    int64_t now = clock_ms();
    for (struct watcher *at = desk->watchers; at < desk->watchers + MAX_WATCHERS; at++)
        if (at->stream == stream)
            *at = (struct watcher){at->stream, now, now + WATCHER_READ_MS};
}

void watchers_free(struct desk *desk)
{
    for (struct watcher *at = desk->watchers; at < desk->watchers + MAX_WATCHERS; at++)
        if (at->stream)
            dismiss(at);
    if (desk->sweeper)
        event_free(desk->sweeper);
}
