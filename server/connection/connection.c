#include "server/connection/connection.h"

#include <poll.h>

#include "common/wire/greeting.h"
#include "server/connection/answers.h"
#include "server/connection/downlink.h"
#include "server/connection/link_stats.h"
#include "server/connection/pending.h"
#include "server/connection/requests.h"
#include "server/job/job_lock.h"
#include "server/job/login.h"
#include "server/job/tick.h"

enum { LOGIN_MS = 10000, CLOSING_MS = 1000, MESSAGES_PER_STEP = 64 };

/* Past this, no request is read until the worker has taken some answers. */
#define MAX_BACKLOG_BYTES (16 * MIB)

/* Why a connection stops serving its session. */
enum session_exit { EXIT_DISCONNECTED, EXIT_GOODBYE, EXIT_LEASE_ENDED, EXIT_BROKE_PROTOCOL };

void connection_init(struct connection *connection, struct aggregator *aggregator,
                     struct stream *stream, struct waker *waker, int64_t now)
{
    *connection = (struct connection){.aggregator = aggregator,
                                      .waker = waker,
                                      .deadline = now + LOGIN_MS,
                                      .hold.waiter.waker = waker};
    channel_open(&connection->channel, stream, MAX_LOGIN_BYTES);
}

/* Detaches the connection from its worker's session, if it has one, closing the data link and
 * cancelling the pending requests. With EXIT_DISCONNECTED the session stays until its lease ends,
 * so that the worker can reconnect. Any other `exit` ends it. `breach` says how the worker broke
 * the protocol, for EXIT_BROKE_PROTOCOL. */
static void release_session(struct connection *connection, enum session_exit exit,
                            const char *breach, int64_t now)
{
    struct session *session = connection->session;
    if (!session)
        return;
    struct job *job = session->job;
    if (exit != EXIT_GOODBYE)
        link_stats_count_error(connection);
    downlink_close(connection);
    job_lock(job);
    pending_cancel_all(connection);
    if (exit == EXIT_DISCONNECTED) {
        session_detach(session, now);
    } else if (exit == EXIT_GOODBYE) {
        session_leave(session, now);
    } else if (exit == EXIT_LEASE_ENDED) {
        session_expire(session, now);
    } else {
        struct muster_error reason;
        error_set(&reason, 0, "broke the protocol: %s", breach);
        session_expel(session, reason.message, now);
    }
    job_unlock(job);
    job_unreference(job);
    connection->session = NULL;
}

void connection_close(struct connection *connection, int64_t now)
{
    if (connection->state == CONNECTION_CLOSED)
        return;
    release_session(connection, EXIT_DISCONNECTED, NULL, now);
    if (connection->hold.applies)
        journal_cancel_sync_wait(connection->aggregator->journal, &connection->hold.waiter);
    waker_await_queued_wakes(connection->waker);
    connection_unwatch(connection);
    channel_close(&connection->channel);
    connection->state = CONNECTION_CLOSED;
}

/* Marks the connection as closing, with a deadline that gives the peer a moment to read the last
 * message. Closing a socket with unread bytes resets it, which could destroy that message. */
static void begin_closing(struct connection *connection, int64_t now)
{
    connection->state = CONNECTION_CLOSING;
    connection->deadline = now + CLOSING_MS;
}

void connection_count_refusal(const struct connection *connection, const char *reason, int64_t now)
{
    counter_add(&connection->aggregator->counters.connections_refused, 1);
    audit_refusal(connection_client(connection), reason, now);
}

/* Ends the worker's session for the reason `exit`, queues the error as the connection's last
 * message, and begins closing. If the peer has not logged in, it logs and counts a refused
 * connection instead of ending a session. */
static void close_with_error(struct connection *connection, enum session_exit exit,
                             const struct muster_error *error, int64_t now)
{
    if (!connection->session)
        connection_count_refusal(connection, error->message, now);
    release_session(connection, exit, error->message, now);
    channel_post_failure(&connection->channel, MESSAGE_FATAL, 0, PROTOCOL_NUMBER, error);
    begin_closing(connection, now);
}

/* Handles a worker's login: attaches its session and welcomes it, or tells it to try again. */
static int on_hello(struct connection *connection, struct message *message, int64_t now,
                    struct muster_error *error)
{
    struct hello hello = {0};
    hello_codec(&message->body, &hello);
    TRY(message_check(message, error));
    struct aggregator *aggregator = connection->aggregator;
    TRY(aggregator_log_in(aggregator, &connection->claims, &hello, connection->waker, now,
                          &connection->session, error));
    if (!connection->session) {
        channel_post(&connection->channel, MESSAGE_RETRY, 0, NULL, 0);
        begin_closing(connection, now);
        return 0;
    }
    audit_login(connection_client(connection), hello.reader ? "reader" : "worker",
                hello.reader ? NULL : &hello.rank);
    struct welcome welcome = {aggregator->identity,
                              aggregator->lease_ms,
                              connection->session->job->context.name,
                              journal_syncs(aggregator->journal),
                              aggregator_date_ms(aggregator, now),
                              aggregator->transports.withheld};
    struct codec body = channel_begin(&connection->channel, MESSAGE_WELCOME, 0);
    welcome_codec(&body, &welcome);
    channel_end(&connection->channel);
    connection->channel.max_message_size = MAX_REQUEST_BYTES;
    connection->hold.applies = aggregator->journal && aggregator->journal->mode == SYNC_ALWAYS;
    connection->state = CONNECTION_ACTIVE;
    return 0;
}

/* Handles a stream that a worker has opened to send its rows on. The message holds a one-time
 * ticket that identifies the worker's control connection. Hands the stream to that connection, or
 * closes it if the ticket is unknown or its token is another, and ends this connection either way.
 */
static int on_join(struct connection *connection, struct message *message, int64_t now,
                   struct muster_error *error)
{
    struct nonce ticket;
    CODEC_VALUE(&message->body, ticket);
    TRY(message_check(message, error));
    connection_unwatch(connection);
    if (link_ticket_redeem(&connection->aggregator->registry, &ticket, connection->channel.stream))
        connection->channel.stream = NULL;
    connection_close(connection, now);
    return 0;
}

/* Checks an admin query's token, hands its stream to the admin server, and ends this connection. A
 * query needs no session, so it neither makes a job nor keeps one from expiring. */
static int on_admin_query(struct connection *connection, struct message *message, int64_t now,
                          struct muster_error *error)
{
    struct admin_query query;
    admin_query_codec(&message->body, &query);
    TRY(message_check(message, error));
    struct query_handler *handler = connection->aggregator->query_handler;
    if (!handler)
        return FAIL(error, MUSTER_E_PROTOCOL, "this aggregator answers no queries");
    TRY(token_check_current(&connection->aggregator->keyring, &connection->claims,
                            aggregator_date_ms(connection->aggregator, now), error));
    connection_unwatch(connection);
    handler->adopt(handler, connection->channel.stream, &query);
    connection->channel.stream = NULL;
    connection_close(connection, now);
    return 0;
}

/* Handles a new connection's first message, which says what the connection is for: a worker's
 * login, an admin's query, or carrying the rows of a worker that is logged in already. */
static int on_first_message(struct connection *connection, struct message *message, int64_t now,
                            struct muster_error *error)
{
    connection->claims = connection->channel.stream->token->claims;
    if (message->type == MESSAGE_JOIN)
        return on_join(connection, message, now, error);
    TRY(greeting_check(message, error));
    if (message->type == MESSAGE_HELLO)
        return on_hello(connection, message, now, error);
    return on_admin_query(connection, message, now, error);
}

/* Tells the worker how much of its data stream has been stored, and how much has arrived. */
static void send_ack(struct connection *connection)
{
    uint64_t stored = connection->session->stored;
    struct ack ack = {stored, stored + connection->frame_received};
    struct codec body = channel_begin(&connection->channel, MESSAGE_ACK, 0);
    ack_codec(&body, &ack);
    channel_end(&connection->channel);
}

/* Records the figures in a worker's heartbeat, and answers with an acknowledgement. */
static int on_heartbeat(struct connection *connection, struct message *message, int64_t now,
                        struct muster_error *error)
{
    struct worker_report report;
    worker_report_codec(&message->body, &report);
    TRY(message_check(message, error));
    struct session *session = connection->session;
    job_lock(session->job);
    worker_info_update(session->worker, &report, &connection->aggregator->counters, now);
    job_unlock(session->job);
    send_ack(connection);
    return 0;
}

/* Handles a message from a worker that has logged in: a heartbeat, a goodbye, a request for a data
 * link, or any other request. Fails if the message breaks the protocol. */
static int on_session_message(struct connection *connection, struct message *message, int64_t now,
                              struct muster_error *error)
{
    switch (message->type) {
    case MESSAGE_HEARTBEAT:
        return on_heartbeat(connection, message, now, error);
    case MESSAGE_LINK:
        return downlink_on_request(connection, message, error);
    case REQUEST_PORTS:
        return downlink_on_ports_request(connection, message, error);
    case MESSAGE_FAILOVER:
        return downlink_on_failover(connection, message, error);
    case MESSAGE_GOODBYE:
        release_session(connection, EXIT_GOODBYE, NULL, now);
        connection_close(connection, now);
        return 0;
    default:
        return answer_request(connection, message, now, error);
    }
}

/* Whether so many answers are unsent that no more requests are read. */
static bool is_throttled(const struct connection *connection)
{
    return channel_backlog(&connection->channel) > MAX_BACKLOG_BYTES;
}

/* Reads and handles a bounded number of control messages. Returns whether there may be more to
 * read. Closes the connection if its stream fails, or the peer is refused. */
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
        if (status != 0 && !is_refusal(status)) {
            connection_close(connection, now);
            return false;
        }
        if (status == 0 && !message.type)
            return false;
        if (status == 0)
            status = connection->session ? on_session_message(connection, &message, now, &error)
                                         : on_first_message(connection, &message, now, &error);
        codec_free(&message.body);
        if (status != 0)
            close_with_error(connection, EXIT_BROKE_PROTOCOL, &error, now);
    }
    return true;
}

/* Does one round of work for a logged-in connection: stores and acknowledges the rows that have
 * arrived, and answers the pending requests that are ready. Closes the connection if the worker has
 * been silent for a whole lease, has broken the protocol, or has reconnected on another. Returns
 * the time at which to call again. */
static int64_t step_session(struct connection *connection, int64_t now)
{
    struct session *session = connection->session;
    struct muster_error error;
    uint64_t stored_before = session->stored;
    bool more = false;
    if (downlink_step(connection, now, &more, &error) != 0) {
        close_with_error(connection, EXIT_BROKE_PROTOCOL, &error, now);
        return now;
    }
    if (session->stored != stored_before)
        send_ack(connection);

    int64_t lease_end = aggregator_lease_end(connection->aggregator, session->heard_at, now);
    if (now >= lease_end) {
        fail_lease_ended(connection->aggregator, &error);
        close_with_error(connection, EXIT_LEASE_ENDED, &error, now);
        return now;
    }
    int64_t due = answer_pending_requests(connection, now);
    due = more ? now : MIN(due, lease_end);
    if (session->must_disconnect)
        connection_close(connection, now);
    return due;
}

/* Reads and drops what a closing connection's peer still sends, and closes once the peer has.
 * Returns whether there may be more to read. */
static bool discard_input(struct connection *connection, int64_t now)
{
    struct stream *stream = connection->channel.stream;
    uint8_t unused[4096];
    size_t count;
    if (stream->operations->read(stream, unused, sizeof unused, &count, NULL) != 0)
        connection_close(connection, now);
    return connection->state != CONNECTION_CLOSED && count > 0;
}

/* Works out how many of the connection's queued bytes may be sent now. With --fsync always, a
 * message is held until the journal has been synced after it was queued, and this asks for that
 * sync. Otherwise all may be sent. */
static void allow_synced_messages(struct connection *connection)
{
    struct outbox_hold *hold = &connection->hold;
    size_t backlog = channel_backlog(&connection->channel);
    if (!hold->applies)
        hold->cleared_bytes = backlog;
    while (hold->cleared_bytes < backlog && !hold->waiter.waiting) {
        hold->cleared_bytes += hold->waiting_bytes;
        hold->waiting_bytes = backlog - hold->cleared_bytes;
        if (hold->waiting_bytes)
            journal_begin_sync_wait(connection->aggregator->journal, &hold->waiter);
    }
}

/* Writes the queued messages that await no journal sync, and closes the connection if that fails.
 * Returns whether the queue has just shrunk enough for requests to be read again. */
static bool send_messages(struct connection *connection, int64_t now)
{
    struct channel *channel = &connection->channel;
    bool was_throttled = is_throttled(connection);
    size_t backlog = channel_backlog(channel);
    allow_synced_messages(connection);
    if (channel_flush_first(channel, connection->hold.cleared_bytes, NULL) != 0) {
        connection_close(connection, now);
        return false;
    }
    size_t sent = backlog - channel_backlog(channel);
    connection->hold.cleared_bytes -= sent;
    /* Its heartbeats are not being read, but taking an answer shows that it lives. */
    if (was_throttled && connection->session && sent)
        connection->session->heard_at = now;
    return was_throttled && !is_throttled(connection);
}

/* Closes a logged-in connection whose token has been retired, or has expired. The session stays for
 * a lease, so that the worker can come back with a new token, and lose nothing. */
static void close_if_token_has_ended(struct connection *connection, int64_t now)
{
    struct muster_error error;
    if (connection->session && access_check_session(connection->session, &connection->claims,
                                                    &connection->token_check, now, &error) != 0)
        close_with_error(connection, EXIT_DISCONNECTED, &error, now);
}

int64_t connection_step(struct connection *connection, int64_t now)
{
    /* The moment to read the last message begins only once that has been synced. */
    if (connection->state == CONNECTION_CLOSING && connection->hold.waiting_bytes)
        begin_closing(connection, now);
    close_if_token_has_ended(connection, now);
    bool more = receive_messages(connection, now);
    int64_t due = NEVER;
    if (connection->state == CONNECTION_ACTIVE)
        due = step_session(connection, now);
    if (connection->state != CONNECTION_CLOSED)
        more |= send_messages(connection, now);
    if (connection->state == CONNECTION_CLOSING)
        more |= discard_input(connection, now);
    if (connection->state == CONNECTION_NEW || connection->state == CONNECTION_CLOSING) {
        due = connection->deadline;
        if (now >= due)
            connection_close(connection, now);
    }
    return more ? now : due;
}

short connection_events(const struct connection *connection)
{
    int wanted =
        (is_throttled(connection) ? 0 : POLLIN) | (connection->hold.cleared_bytes ? POLLOUT : 0);
    return stream_events(connection->channel.stream, (short)wanted);
}
