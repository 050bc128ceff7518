/* An ingest thread hands over the stream on which a query came. It gets one answer, and closes. */
#include <stdlib.h>

#include "common/base/list.h"
#include "common/wire/channel.h"
#include "server/runtime/admin_server/private.h"

struct admin_connection {
    struct admin_connection *next;
    struct admin_server *server;
    struct channel channel;
    struct event *writable; /* once it is among the server's `answered` */
    int64_t deadline;
    char target[];
};

static void connection_free(struct admin_connection *connection)
{
    if (connection->writable) {
        SINGLY_REMOVE(connection->server->answered, connection);
        event_free(connection->writable);
    }
    channel_close(&connection->channel);
    free(connection);
}

/* On an ingest thread: queues a query and its stream for the admin thread, or closes it if too many
 * wait. */
static void enqueue_query(struct query_handler *query_handler, struct stream *stream,
                          const struct admin_query *asked)
{
    struct admin_server *server = CONTAINER_OF(query_handler, struct admin_server, query_handler);
    size_t target_size = strlen(asked->target) + 1;
    struct admin_connection *query = malloc(sizeof *query + target_size);
    pthread_mutex_lock(&server->lock);
    bool queued = query && server->query_count < MAX_ADMIN_CLIENTS;
    if (queued) {
        *query = (struct admin_connection){server->queries, server};
        channel_open(&query->channel, stream, 0);
        memcpy(query->target, asked->target, target_size);
        server->queries = query;
        server->query_count++;
    }
    pthread_mutex_unlock(&server->lock);
    if (queued) {
        event_active(server->queries_ready, EV_READ, 0);
    } else {
        free(query);
        stream_close(stream);
    }
}

/* Sends more of an answer. Closes its connection if all is sent, that fails, or its time is up. */
static void send_answer(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct admin_connection *query = context;
    int64_t left_ms = query->deadline - clock_ms();
    if (channel_flush(&query->channel, NULL) == 0 && channel_backlog(&query->channel) &&
        left_ms > 0)
        timer_start(query->writable, left_ms);
    else
        connection_free(query);
}

/* Adds a query's connection to those whose answers are being sent, and closes the oldest of them if
 * there are too many. Returns false if there is no memory. */
static bool watch_connection(struct admin_server *server, struct admin_connection *query)
{
    query->writable =
        event_new(server->base, channel_descriptor(&query->channel), EV_WRITE, send_answer, query);
    if (!query->writable)
        return false;
    query->deadline = clock_ms() + ADMIN_RESPONSE_TIMEOUT_MS;
    size_t count;
    SINGLY_COUNT(server->answered, count);
    if (count >= MAX_ADMIN_CLIENTS)
        connection_free(server->answered);
    SINGLY_APPEND(server->answered, query);
    return true;
}

/* Answers an admin's query that came to the workers' port, and has its connection closed after. */
static void answer_query(struct admin_server *server, struct admin_connection *query)
{
    char token[MAX_TOKEN_BYTES + 1];
    token_to_text(query->channel.stream->token, token);
    struct reply reply =
        admin_server_answer(server, query->target, token, channel_descriptor(&query->channel));
    struct codec body = channel_begin(&query->channel, MESSAGE_REPLY, 0);
    admin_answer_codec(&body, &(struct admin_answer){reply.status, buffer_text(&reply.body)});
    channel_end(&query->channel);
    if (!reply.body.failed && watch_connection(server, query))
        send_answer(-1, 0, query);
    else
        connection_free(query);
    buffer_free(&reply.body);
}

/* On the admin thread: answers all the queries that ingest threads have queued. */
static void on_queries_ready(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct admin_server *server = context;
    pthread_mutex_lock(&server->lock);
    struct admin_connection *query = server->queries;
    server->queries = NULL;
    server->query_count = 0;
    pthread_mutex_unlock(&server->lock);
    for (struct admin_connection *next; query; query = next) {
        next = query->next;
        answer_query(server, query);
    }
}

int admin_queries_init(struct admin_server *server, struct muster_error *error)
{
    server->query_handler.adopt = enqueue_query;
    server->queries_ready = evtimer_new(server->base, on_queries_ready, server);
    return server->queries_ready ? 0 : FAIL_MEMORY(error);
}

static void free_queries(struct admin_connection *query)
{
    for (struct admin_connection *next; query; query = next) {
        next = query->next;
        connection_free(query);
    }
}

void admin_queries_free(struct admin_server *server)
{
    free_queries(server->queries);
    free_queries(server->answered);
    if (server->queries_ready)
        event_free(server->queries_ready);
}
