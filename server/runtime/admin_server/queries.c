/* An ingest thread hands over the socket on which a query came. It gets one answer, and closes. */
#include <stdlib.h>
#include <unistd.h>

#include "server/runtime/admin_server/private.h"

struct queued_query {
    struct queued_query *next;
    int socket;
    const char *target; /* follows the token */
    char token[];
};

/* On an ingest thread: queues a query and its socket for the admin thread, or closes it if too many
 * wait. */
static void enqueue_query(struct query_handler *query_handler, int socket,
                          const struct admin_query *asked)
{
    struct admin_server *server = CONTAINER_OF(query_handler, struct admin_server, query_handler);
    size_t token_size = strlen(asked->token) + 1;
    size_t target_size = strlen(asked->target) + 1;
    struct queued_query *query = malloc(sizeof *query + token_size + target_size);
    pthread_mutex_lock(&server->lock);
    bool queued = query && server->query_count < MAX_ADMIN_CLIENTS;
    if (queued) {
        query->next = server->queries;
        query->socket = socket;
        memcpy(query->token, asked->token, token_size);
        query->target = memcpy(query->token + token_size, asked->target, target_size);
        server->queries = query;
        server->query_count++;
    }
    pthread_mutex_unlock(&server->lock);
    if (queued) {
        event_active(server->queries_ready, EV_READ, 0);
    } else {
        free(query);
        close(socket);
    }
}

/* Closes a query's connection once its answer has been written. */
static void on_answer_sent(struct bufferevent *stream, void *unused)
{
    (void)unused;
    bufferevent_free(stream);
}

/* Closes a query's connection when it fails or is timed out. */
static void on_stream_error(struct bufferevent *stream, short what, void *unused)
{
    (void)what, (void)unused;
    bufferevent_free(stream);
}

/* Queues the reply on the stream, as a MESSAGE_REPLY. Returns false if there is no memory. */
static bool send_answer(struct bufferevent *stream, struct reply *reply)
{
    struct admin_answer answer = {reply->status, buffer_text(&reply->body)};
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    admin_answer_codec(&codec, &answer);
    codec_align(&codec);
    struct message_header header = {MESSAGE_REPLY, .size = body.size};
    bool queued = !reply->body.failed && !body.failed &&
                  bufferevent_write(stream, &header, sizeof header) == 0 &&
                  bufferevent_write(stream, body.data, body.size) == 0;
    buffer_free(&body);
    return queued;
}

/* Answers an admin's query that came to the workers' port, and has its socket closed afterwards. */
static void answer_query(struct admin_server *server, const struct queued_query *query)
{
    struct bufferevent *stream = admin_clients_admit(server, query->socket);
    if (!stream) {
        close(query->socket);
        return;
    }
    bufferevent_setcb(stream, NULL, on_answer_sent, on_stream_error, NULL);
    admin_clients_extend(server, stream);
    struct reply reply = admin_server_answer(server, query->target, query->token);
    if (!send_answer(stream, &reply))
        bufferevent_free(stream);
    buffer_free(&reply.body);
}

/* On the admin thread: answers all the queries that ingest threads have queued. */
static void on_queries_ready(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct admin_server *server = context;
    pthread_mutex_lock(&server->lock);
    struct queued_query *query = server->queries;
    server->queries = NULL;
    server->query_count = 0;
    pthread_mutex_unlock(&server->lock);
    for (struct queued_query *next; query; query = next) {
        next = query->next;
        answer_query(server, query);
        free(query);
    }
}

int admin_queries_init(struct admin_server *server, struct muster_error *error)
{
    server->query_handler.adopt = enqueue_query;
    server->queries_ready = evtimer_new(server->base, on_queries_ready, server);
    return server->queries_ready ? 0 : FAIL_MEMORY(error);
}

void admin_queries_free(struct admin_server *server)
{
    for (struct queued_query *query = server->queries, *next; query; query = next) {
        next = query->next;
        close(query->socket);
        free(query);
    }
    if (server->queries_ready)
        event_free(server->queries_ready);
}
