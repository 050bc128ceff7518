/* Bounds how many connections the admin server has, and for how long. */
#include "server/runtime/admin_server/private.h"

enum { SWEEP_MS = 100 };

/* Whether the code that serves an admin's connection has freed its bufferevent. Freeing clears the
 * callbacks, even while another reference keeps the bufferevent in memory. */
static bool has_stream_ended(const struct admin_client *client)
{
    bufferevent_event_cb on_event;
    bufferevent_getcb(client->stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

/* Closes an admin's connection, unless the code that serves it has already, and frees its slot in
 * the table of clients. */
static void close_client(struct admin_client *client)
{
    if (!has_stream_ended(client))
        bufferevent_trigger_event(client->stream, BEV_EVENT_ERROR | BEV_EVENT_READING, 0);
    bufferevent_decref(client->stream);
    client->stream = NULL;
}

/* Closes the admins' connections that have ended or are past their deadline, and sets the timer to
 * look again if any are left. Returns a slot for a new client: a free one, or else that of the
 * client that has been quiet for longest. */
static struct admin_client *close_expired_clients(struct admin_server *server)
{
    int64_t now = clock_ms();
    struct admin_client *best = server->clients;
    bool any = false;
    for (struct admin_client *at = server->clients; at < server->clients + MAX_ADMIN_CLIENTS;
         at++) {
        if (at->stream && (has_stream_ended(at) || now >= at->deadline))
            close_client(at);
        any |= at->stream != NULL;
        if (best->stream && (!at->stream || at->heard_at < best->heard_at))
            best = at;
    }
    if (any)
        timer_start(server->sweeper, SWEEP_MS);
    return best;
}

/* Closes the admins' connections that have ended or are past their deadline. */
static void on_client_expiry_timer(evutil_socket_t unused, short what, void *server)
{
    (void)unused, (void)what;
    close_expired_clients(server);
}

int admin_clients_init(struct admin_server *server, struct muster_error *error)
{
    server->sweeper = evtimer_new(server->base, on_client_expiry_timer, server);
    return server->sweeper ? 0 : FAIL_MEMORY(error);
}

struct bufferevent *admin_clients_admit(struct admin_server *server, int socket)
{
    struct admin_client *place = close_expired_clients(server);
    if (place->stream)
        close_client(place);
    struct bufferevent *stream =
        bufferevent_socket_new(server->base, socket, BEV_OPT_CLOSE_ON_FREE);
    if (!stream)
        return NULL;
    /* Requests that are sent ahead of their answers wait in the kernel. */
    bufferevent_setwatermark(stream, EV_READ, 0, 2 * MAX_HTTP_HEAD_BYTES);
    bufferevent_incref(stream);
    int64_t now = clock_ms();
    *place = (struct admin_client){stream, now, now + ADMIN_REQUEST_TIMEOUT_MS};
    timer_start(server->sweeper, SWEEP_MS);
    return stream;
}

void admin_clients_extend(struct admin_server *server, const struct bufferevent *stream)
{
    int64_t now = clock_ms();
    for (struct admin_client *at = server->clients; at < server->clients + MAX_ADMIN_CLIENTS; at++)
        if (at->stream == stream)
            *at = (struct admin_client){at->stream, now, now + ADMIN_RESPONSE_TIMEOUT_MS};
}

void admin_clients_free(struct admin_server *server)
{
    for (struct admin_client *at = server->clients; at < server->clients + MAX_ADMIN_CLIENTS; at++)
        if (at->stream)
            close_client(at);
    if (server->sweeper)
        event_free(server->sweeper);
}
