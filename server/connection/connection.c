#include "server/connection/connection.h"

#include <poll.h>

#include "common/wire/greeting.h"
#include "server/base/log.h"

enum { LOGIN_MS = 10000, CLOSING_MS = 1000, MESSAGES_PER_STEP = 64 };

/* Past this, no request is read until the worker has taken some answers. */
#define MAX_BACKLOG_BYTES (16 * MIB)

enum parting { DETACH, LEAVE, EXPIRE, EXPEL };

void connection_init(struct connection *connection, struct aggregator *aggregator, int socket,
                     struct waker *waker, int64_t now)
{
    *connection = (struct connection){
        .aggregator = aggregator, .waker = waker, .deadline = now + LOGIN_MS, .joined_socket = -1};
    channel_open(&connection->channel, aggregator->network, socket, MAX_LOGIN_BYTES);
}

static void part_with_session(struct connection *connection, enum parting parting,
                              const char *offence, int64_t now)
{
    struct session *session = connection->session;
    if (!session)
        return;
    downlink_close(connection);
    pthread_mutex_lock(&connection->aggregator->lock);
    pending_cancel_all(connection);
    if (parting == DETACH)
        session_detach(session, now);
    else if (parting == LEAVE)
        session_leave(session, now);
    else if (parting == EXPIRE)
        session_expire(session, now);
    else
        session_expel(session, offence, now);
    pthread_mutex_unlock(&connection->aggregator->lock);
    connection->session = NULL;
}

void connection_close(struct connection *connection, int64_t now)
{
    part_with_session(connection, DETACH, NULL, now);
    connection_unwatch(connection);
    channel_close(&connection->channel);
    connection->state = CONNECTION_CLOSED;
}

/* Closing a socket with unread bytes resets it, which could destroy the last message. */
static void close_gently(struct connection *connection, int64_t now)
{
    connection->state = CONNECTION_CLOSING;
    connection->deadline = now + CLOSING_MS;
}

void connection_send_failure(struct connection *connection, uint32_t type, uint32_t request,
                             uint32_t handle, const struct muster_error *error)
{
    struct failure failure = {error->code, handle, error->message};
    struct codec body = channel_begin(&connection->channel, type, request);
    failure_codec(&body, &failure);
    channel_end(&connection->channel);
}

static void turn_away(struct connection *connection, enum parting parting,
                      const struct muster_error *error, int64_t now)
{
    if (!connection->session) {
        log_about(LOG_WARNING, (struct log_topic){"connection_refused"}, "refused a connection: %s",
                  error->message);
        pthread_mutex_lock(&connection->aggregator->lock);
        connection->aggregator->stats.connections_refused++;
        pthread_mutex_unlock(&connection->aggregator->lock);
    }
    part_with_session(connection, parting, error->message, now);
    connection_send_failure(connection, MESSAGE_FATAL, 0, PROTOCOL_NUMBER, error);
    close_gently(connection, now);
}

static int on_hello(struct connection *connection, struct message *message, int64_t now,
                    struct muster_error *error)
{
    struct hello hello = {0};
    hello_codec(&message->body, &hello);
    TRY(message_check(message, error));

    struct aggregator *aggregator = connection->aggregator;
    pthread_mutex_lock(&aggregator->lock);
    int status =
        session_attach(aggregator, &hello, connection->waker, now, &connection->session, error);
    pthread_mutex_unlock(&aggregator->lock);
    TRY(status);
    if (!connection->session) {
        channel_post(&connection->channel, MESSAGE_RETRY, 0, NULL, 0);
        close_gently(connection, now);
        return 0;
    }
    struct welcome welcome = {aggregator->identity, aggregator->lease_ms,
                              connection->session->job->name};
    struct codec body = channel_begin(&connection->channel, MESSAGE_WELCOME, 0);
    welcome_codec(&body, &welcome);
    channel_end(&connection->channel);
    connection->channel.max_message_size = MAX_REQUEST_BYTES;
    connection->state = CONNECTION_ACTIVE;
    return 0;
}

static void send_ack(struct connection *connection)
{
    uint64_t stored = connection->session->stored;
    struct ack ack = {stored, stored + connection->frame_received};
    struct codec body = channel_begin(&connection->channel, MESSAGE_ACK, 0);
    ack_codec(&body, &ack);
    channel_end(&connection->channel);
}

static int on_heartbeat(struct connection *connection, struct message *message, int64_t now,
                        struct muster_error *error)
{
    send_ack(connection);
    struct worker_report report;
    worker_report_codec(&message->body, &report);
    TRY(message_check(message, error));
    struct aggregator *aggregator = connection->aggregator;
    pthread_mutex_lock(&aggregator->lock);
    worker_info_take_report(connection->session->worker, &report, &aggregator->stats, now);
    pthread_mutex_unlock(&aggregator->lock);
    return 0;
}

/* Watching needs no session, so it neither makes a job nor keeps one from expiring. */
static int on_admin_query(struct connection *connection, struct message *message, int64_t now,
                          struct muster_error *error)
{
    struct admin_query query;
    admin_query_codec(&message->body, &query);
    struct query_handler *query_handler = connection->aggregator->query_handler;
    TRY(message_check(message, error));
    if (!query_handler)
        return FAIL(error, MUSTER_E_PROTOCOL, "this aggregator answers no queries");
    char job[MAX_JOB_NAME_BYTES + 1];
    TRY(token_verify(&connection->aggregator->secret, query.token, job, error));
    connection_unwatch(connection);
    query_handler->adopt(query_handler, connection->channel.socket, &query);
    connection->channel.socket = -1;
    connection_close(connection, now);
    return 0;
}

static int on_message(struct connection *connection, struct message *message, int64_t now,
                      struct muster_error *error)
{
    if (!connection->session) {
        if (message->type == MESSAGE_JOIN)
            return downlink_on_join(connection, message, error);
        TRY(greeting_check(message, error));
        if (message->type == MESSAGE_HELLO)
            return on_hello(connection, message, now, error);
        return on_admin_query(connection, message, now, error);
    }
    switch (message->type) {
    case MESSAGE_HEARTBEAT:
        return on_heartbeat(connection, message, now, error);
    case MESSAGE_LINK:
        return downlink_on_request(connection, message, error);
    case MESSAGE_GOODBYE:
        part_with_session(connection, LEAVE, NULL, now);
        connection_close(connection, now);
        return 0;
    default:
        return request_handle(connection, message, now, error);
    }
}

static bool is_throttled(const struct connection *connection)
{
    return channel_backlog(&connection->channel) > MAX_BACKLOG_BYTES;
}

/* Returns whether there may be more to read. */
static bool receive_messages(struct connection *connection, int64_t now)
{
    for (int i = 0; i < MESSAGES_PER_STEP; i++) {
        if (connection->state >= CONNECTION_CLOSING || is_throttled(connection))
            return false;
        struct muster_error error;
        struct message message;
        uint64_t bytes_before = connection->channel.bytes_read;
        int status = channel_receive(&connection->channel, &message, &error);
        if (connection->session && connection->channel.bytes_read != bytes_before)
            connection->session->heard_at = now;
        if (status != 0 && status != MUSTER_E_PROTOCOL) {
            connection_close(connection, now);
            return false;
        }
        if (status == 0 && !message.type)
            return false;
        if (status == 0)
            status = on_message(connection, &message, now, &error);
        codec_free(&message.body);
        if (status != 0)
            turn_away(connection, EXPEL, &error, now);
    }
    return true;
}

static int64_t serve_session(struct connection *connection, int64_t now)
{
    struct session *session = connection->session;
    struct muster_error error;
    uint64_t stored_before = session->stored;
    bool more = false;
    if (downlink_step(connection, &more, &error) != 0) {
        turn_away(connection, EXPEL, &error, now);
        return now;
    }
    if (session->stored != stored_before)
        send_ack(connection);

    int64_t lease_end = aggregator_lease_end(connection->aggregator, session->heard_at, now);
    if (now >= lease_end) {
        session_describe_expiry(connection->aggregator, &error);
        turn_away(connection, EXPIRE, &error, now);
        return now;
    }
    int64_t due = pending_step(connection, now);
    due = more ? now : MIN(due, lease_end);
    if (session->evicted)
        connection_close(connection, now);
    return due;
}

static void discard_input(struct connection *connection, int64_t now)
{
    struct channel *channel = &connection->channel;
    uint8_t scrap[4096];
    size_t count;
    if (channel->network->read(channel->network, channel->socket, scrap, sizeof scrap, &count,
                               NULL) != 0)
        connection_close(connection, now);
}

/* Returns whether it made room for requests again. */
static bool send_messages(struct connection *connection, int64_t now)
{
    bool was_throttled = is_throttled(connection);
    size_t backlog = channel_backlog(&connection->channel);
    /* Whatever a worker is told is then safe. Many connections share one sync. */
    struct journal *journal = connection->aggregator->journal;
    if (backlog && journal && journal->mode == SYNC_ALWAYS)
        journal_sync(journal);
    if (channel_flush(&connection->channel, NULL) != 0) {
        connection_close(connection, now);
        return false;
    }
    /* Its heartbeats are not being read, but taking an answer shows that it lives. */
    if (was_throttled && connection->session && channel_backlog(&connection->channel) < backlog)
        connection->session->heard_at = now;
    return was_throttled && !is_throttled(connection);
}

int64_t connection_step(struct connection *connection, int64_t now)
{
    connection->now = now;
    bool more = receive_messages(connection, now);
    int64_t due = NEVER;
    if (connection->state == CONNECTION_ACTIVE)
        due = serve_session(connection, now);
    if (connection->state != CONNECTION_CLOSED)
        more |= send_messages(connection, now);
    if (connection->state == CONNECTION_CLOSING)
        discard_input(connection, now);
    if (connection->state == CONNECTION_NEW || connection->state == CONNECTION_CLOSING) {
        due = connection->deadline;
        if (now >= due)
            connection_close(connection, now);
    }
    return more ? now : due;
}

short connection_events(const struct connection *connection)
{
    if (is_throttled(connection))
        return POLLOUT;
    return channel_backlog(&connection->channel) ? POLLIN | POLLOUT : POLLIN;
}
