#include <event2/buffer.h>
#include <event2/listener.h>
#include <strings.h>
#include <unistd.h>

#include "server/runtime/admin_server/private.h"
#include "server/runtime/listening.h"

enum { ACCEPT_PAUSE_MS = 100 };

static const char *const common_headers[][2] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
     "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
};

/* The token in the request's Authorization header, or NULL. */
static const char *bearer_token(struct evhttp_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *value =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

/* Sends an HTTP response, with the security headers that every one has. */
static void send_reply(struct evhttp_request *request, const struct reply *reply)
{
    /* libevent would send a body even after a HEAD. */
    bool has_body = reply->body.size && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    if (reply->body.failed ||
        (has_body && evbuffer_add(body, reply->body.data, reply->body.size) != 0)) {
        evhttp_send_error(request, STATUS_UNAVAILABLE, "Out of memory");
        return;
    }
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", reply->type);
    for (size_t i = 0; i < COUNT_OF(common_headers); i++)
        evhttp_add_header(headers, common_headers[i][0], common_headers[i][1]);
    if (reply->status == STATUS_UNAUTHORIZED)
        evhttp_add_header(headers, "WWW-Authenticate", "Bearer realm=\"muster\"");
    evhttp_send_reply(request, (int)reply->status, NULL, NULL);
}

/* Answers one HTTP request from an admin. */
static void on_request(struct evhttp_request *request, void *server)
{
    struct bufferevent *stream =
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    admin_clients_extend(server, stream);
    if (bearer_token(request))
        secret_watch_catch_up(((struct admin_server *)server)->secret_watch);
    struct reply reply = admin_server_answer(server, evhttp_request_get_uri(request),
                                             bearer_token(request), bufferevent_getfd(stream));
    send_reply(request, &reply);
    buffer_free(&reply.body);
}

/* Makes the stream for a new HTTP connection, which counts against the limit on admins'
 * connections. */
static struct bufferevent *on_connection(struct event_base *base, void *server)
{
    (void)base;
    return admin_clients_admit(server, -1);
}

/* Enables a listener again, after on_accept_error has paused it. */
static void on_accept_again(evutil_socket_t unused, short what, void *listener)
{
    (void)unused, (void)what;
    evconnlistener_enable(listener);
}

/* Logs a failed accept, and pauses the listener for a moment. Out of descriptors, it stays ready,
 * and trying again at once would spin. */
static void on_accept_error(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    log_accept_failure("an HTTP connection");
    struct timeval pause = {.tv_usec = ACCEPT_PAUSE_MS * 1000};
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_accept_again,
                        listener, &pause) == 0)
        evconnlistener_disable(listener);
}

/* Serves HTTP on a listening socket, which it takes over. Returns false if there is no memory. */
static bool accept_from(struct admin_server *server, int socket)
{
    struct evconnlistener *listener = evconnlistener_new(
        server->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket);
    if (!listener) {
        close(socket);
        return false;
    }
    evconnlistener_set_error_cb(listener, on_accept_error);
    if (evhttp_bind_listener(server->http, listener))
        return true;
    evconnlistener_free(listener);
    return false;
}

int http_start(struct admin_server *server, const char *address, struct muster_error *error)
{
    server->http = evhttp_new(server->base);
    if (!server->http)
        return FAIL_MEMORY(error);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(server->http, MAX_HTTP_HEAD_BYTES);
    evhttp_set_max_body_size(server->http, 0);
    evhttp_set_bevcb(server->http, on_connection, server);
    evhttp_set_gencb(server->http, on_request, server);

    int sockets[MAX_ADDRESSES];
    size_t count;
    TRY(listening_open(address, "--http", sockets, &count, server->http_address, error));
    /* A wildcard stands for several addresses, and a URL takes one. */
    server->http_address[strcspn(server->http_address, ",")] = '\0';
    bool accepting = true;
    for (size_t i = 0; i < count; i++)
        accepting &= accept_from(server, sockets[i]);
    return accepting ? 0 : FAIL_MEMORY(error);
}
