#include "worker/core/client.h"

#include <stdio.h>

#include "common/base/list.h"
#include "common/wire/greeting.h"

enum {
    FIRST_LOGIN_MS = 10000,
    GOODBYE_MS = 1000,
    MIN_BACKOFF_MS = 5,
    MAX_BACKOFF_MS = 250,
    MAX_HEARTBEAT_MS = 2000,
};

void client_withdraw(struct client *client, struct request *request)
{
    SINGLY_REMOVE(client->requests, request);
}

/* Marks a request that has left the queue as done, and frees it if nobody waits for it. The first
 * error of a FINISH, or of client_request_sync, is kept, for muster_close to report. */
static void complete_request(struct client *client, struct request *request)
{
    request->done = true;
    bool is_last_sync = request->type == REQUEST_FLUSH && request->detached;
    if ((request->type == REQUEST_FINISH || is_last_sync) && !client->finish_error.code)
        client->finish_error = request->error;
    if ((request->type == REQUEST_FLUSH || request->type == REQUEST_WAIT) && !request->error.code) {
        client->synced_id = MAX(client->synced_id, request->id);
        client->synced_to = MAX(client->synced_to, request->after);
    }
    if (request->detached)
        request_free(request);
}

/* Empties the queue of requests, completing each with the client's error. Those that nobody waits
 * for are freed. */
static void fail_all_requests(struct client *client)
{
    while (client->requests) {
        struct request *request = client->requests;
        SINGLY_REMOVE(client->requests, request);
        request->error = client->error;
        complete_request(client, request);
    }
}

void client_submit(struct client *client, struct request *request)
{
    request->id = ++client->last_request_id;
    uint32_t type = request->type;
    if (type == REQUEST_FINISH || type == REQUEST_ABORT || type == REQUEST_PUBLISH)
        client->last_change_id = request->id;
    client->uplink.wants_review |= type == REQUEST_OPEN;
    SINGLY_APPEND(client->requests, request);
    if (client->state == CLIENT_ENDED)
        fail_all_requests(client);
}

/* Changes the client's state, and sets `until` as the time at which the new state expires.
 * CLIENT_DOWN and CLIENT_ENDED close the connection and the link, and mark the queued requests as
 * unsent. CLIENT_ENDED also fails those requests. */
static void set_client_state(struct client *client, enum client_state state, int64_t until)
{
    client->state = state;
    client->state_ends_at = until;
    if (state == CLIENT_DOWN || state == CLIENT_ENDED) {
        uplink_close(&client->uplink);
        channel_close(&client->channel);
        for (struct request *request = client->requests; request; request = request->next)
            request->sent = false;
    }
    if (state == CLIENT_ENDED)
        fail_all_requests(client);
}

/* Ends the client for good, with the error that its worker has been closed. */
static void end_as_closed(struct client *client)
{
    error_set(&client->error, MUSTER_E_DISCONNECTED, "this worker has been closed");
    set_client_state(client, CLIENT_ENDED, NEVER);
}

/* How long the control connection may be silent before it is replaced. After the first login that
 * is a third of the lease, which leaves time for two more tries. */
static int64_t silence_limit_ms(const struct client *client)
{
    return client->logins ? client->lease_ms / 3 : FIRST_LOGIN_MS;
}

/* Drops the control connection, and sets the time of the next try, with exponential backoff. If the
 * login had no answer, that try goes to the aggregator's next address. */
static void disconnect_and_back_off(struct client *client, int64_t now)
{
    bool was_silent = client->state == CLIENT_LOGGED_IN && now >= client->state_ends_at;
    if (client->state != CLIENT_LOGGED_IN && !client->must_retry)
        client->route++;
    client->doubts_route = was_silent;
    client->must_retry = false;
    int64_t longest = client->logins ? MIN(MAX_BACKOFF_MS, client->lease_ms / 10) : MAX_BACKOFF_MS;
    client->backoff_ms = MIN(MAX(2 * client->backoff_ms, MIN_BACKOFF_MS), longest);
    set_client_state(client, CLIENT_DOWN, now + client->backoff_ms);
}

/* Ends the client for good, with the error that the aggregator has been silent for too long: for
 * the connect timeout or, after a login, for the lease period that the aggregator set. */
static void end_as_unreachable(struct client *client, int64_t now)
{
    bool has_cause = client->state == CLIENT_DOWN || is_refusal(client->error.code);
    const char *reason = has_cause ? client->error.message : "no answer";
    if (client->logins)
        error_set(&client->error, MUSTER_E_DISCONNECTED,
                  "lost the aggregator at %s: nothing was heard from it for a lease of %g s (%s)",
                  client->address, seconds_of(client->lease_ms), reason);
    else
        error_set(&client->error, MUSTER_E_DISCONNECTED,
                  "cannot reach an aggregator at %s after %.1f s (%s); check that `muster serve` "
                  "is running and listens on that address%s",
                  client->address, seconds_of(now - client->started_at), reason,
                  strncmp(client->address, "127.", 4) == 0
                      ? ". If `muster run` is on another host, give it --listen 0.0.0.0:0"
                      : "");
    set_client_state(client, CLIENT_ENDED, NEVER);
}

/* Starts a control connection, queues the HELLO message on it, and enters CLIENT_LOGGING_IN. A
 * failure is described in client->error. */
static int begin_login(struct client *client, int64_t now)
{
    struct stream *stream;
    TRY(client->network->connect(client->network, client->route, &client->token, &stream,
                                 &client->error));
    channel_open(&client->channel, stream, MAX_LOGIN_BYTES);
    client->hello.stored = client->uplink.stored;
    client->uplink.route = client->route;
    client->uplink.token = &client->token;
    struct codec body = channel_begin(&client->channel, MESSAGE_HELLO, 0);
    hello_codec(&body, &client->hello);
    channel_end(&client->channel);
    if (!client->logins && !client->hello.reader)
        uplink_ask_early(&client->uplink, now);
    int64_t limit_ms = client->doubts_route ? client->lease_ms / 10 : silence_limit_ms(client);
    set_client_state(client, CLIENT_LOGGING_IN, now + limit_ms);
    return 0;
}

/* Handles WELCOME, by which the aggregator accepts the login: records the job and the lease, resets
 * the backoff, and enters CLIENT_LOGGED_IN. */
static int on_welcome(struct client *client, struct message *message, int64_t now)
{
    struct welcome welcome;
    welcome_codec(&message->body, &welcome);
    TRY(message_check(message, &client->error));
    if (client->logins++ == 0) {
        snprintf(client->job, sizeof client->job, "%s", welcome.job);
        client->first_offer = transport_set_text(~welcome.withheld_transports);
    }
    client->hello.aggregator = welcome.aggregator;
    client->lease_ms = welcome.lease_ms;
    client->aggregator_syncs = welcome.syncs;
    client->aggregator_epoch_ms = welcome.date_ms - now;
    client->uplink.token = client->channel.stream->token;
    uplink_on_welcome(&client->uplink, &welcome, now);
    client->backoff_ms = 0;
    client->error.code = 0;
    client->heartbeat_at = now;
    client->channel.max_message_size = MAX_REPLY_BYTES;
    set_client_state(client, CLIENT_LOGGED_IN, NEVER);
    return 0;
}

/* Handles REFUSED, by which the aggregator rejects a push: passes it to the on_refused hook. */
static int on_push_refused(struct client *client, struct message *message)
{
    struct failure failure;
    failure_codec(&message->body, &failure);
    TRY(message_check(message, &client->error));
    client->on_refused(client, &failure);
    return 0;
}

/* Ends the client for good, because the aggregator has refused it for the reason in its error. */
static void end_as_refused(struct client *client)
{
    error_prefix(&client->error, "the aggregator at %s refused this worker: ", client->address);
    client->was_refused = true;
    set_client_state(client, CLIENT_ENDED, NEVER);
}

/* Handles FATAL, by which the aggregator refuses this worker: ends the client for good, with the
 * message's reason as its error. Returns that error's code. A refused token is left to client_step,
 * which may find another. */
static int on_fatal(struct client *client, struct message *message)
{
    int status = fatal_message_to_error(message, &client->error);
    if (status != MUSTER_E_DENIED)
        end_as_refused(client);
    return status;
}

/* Handles REPLY or FAILED: stores the reply or error in the request that it answers, takes that off
 * the queue, and completes it. An answer to a withdrawn request is ignored. */
static int on_answer(struct client *client, struct message *message)
{
    struct request *request;
    SINGLY_FIND(client->requests, request, id, message->request);
    if (!request) /* it was withdrawn */
        return 0;
    if (message->type == MESSAGE_FAILED) {
        struct failure failure;
        failure_codec(&message->body, &failure);
        TRY(message_check(message, &client->error));
        error_set(&request->error, failure.code, "%s", failure.message);
    } else if (message->body.size) { /* an empty reply allocates nothing, and so cannot fail */
        buffer_append(&request->reply, message->body.in, message->body.size);
        if (request->reply.failed)
            (void)FAIL_MEMORY(&request->error);
    }
    client_withdraw(client, request);
    complete_request(client, request);
    return 0;
}

/* Passes one message from the aggregator to its handler. A failure is described in
 * client->error. */
static int dispatch_message(struct client *client, struct message *message, int64_t now)
{
    if (message->type == MESSAGE_FATAL)
        return on_fatal(client, message);
    if (client->state == CLIENT_LOGGING_IN) {
        if (message->type == MESSAGE_WELCOME)
            return on_welcome(client, message, now);
        client->must_retry = message->type == MESSAGE_RETRY;
        if (client->must_retry)
            return FAIL(&client->error, MUSTER_E_DISCONNECTED,
                        "it was stopping, or had not yet let go of the last connection");
        return FAIL(&client->error, MUSTER_E_PROTOCOL,
                    "it did not answer the login as Muster does");
    }
    switch (message->type) {
    case MESSAGE_REFUSED:
        return on_push_refused(client, message);
    case MESSAGE_FAILED:
        return on_answer(client, message);
    case MESSAGE_REPLY:
        return message->request ? on_answer(client, message)
                                : uplink_on_message(&client->uplink, message, now, &client->error);
    default:
        return uplink_on_message(&client->uplink, message, now, &client->error);
    }
}

/* Handles every message that has arrived on the control connection. Once logged in, any bytes from
 * the aggregator renew the deadlines for silence. */
static int receive_messages(struct client *client, int64_t now)
{
    uint64_t bytes_before = client->channel.bytes_read;
    struct message message;
    do {
        TRY(channel_receive(&client->channel, &message, &client->error));
        if (message.type)
            TRY(dispatch_message(client, &message, now));
        if (client->state == CLIENT_LOGGED_IN && client->channel.bytes_read != bytes_before) {
            client->state_ends_at = now + silence_limit_ms(client);
            client->give_up_at = now + client->lease_ms;
        }
    } while (message.type);
    return 0;
}

/* Whether a request can be sent now: it is not yet sent on this connection, and the pushes before
 * it are stored. A RELEASE also waits until earlier requests on its handle (the first member of
 * every body) are answered. If it overtook one whose answer was then lost, that one would be sent
 * again for a handle that is gone. */
static bool may_send_request(const struct client *client, const struct request *request)
{
    if (request->sent || request->after > client->uplink.stored)
        return false;
    for (const struct request *earlier = client->requests;
         request->type == REQUEST_RELEASE && earlier != request; earlier = earlier->next)
        if (memcmp(earlier->body.data, request->body.data, sizeof(uint32_t)) == 0)
            return false;
    return true;
}

/* Subtracts `elapsed_ms` from the timeout in a WAIT request that is to be sent again, so that it
 * keeps its deadline. The timeout is the last member of its body. */
static void shorten_wait_timeout(struct request *request, int64_t elapsed_ms)
{
    int64_t timeout_ms;
    uint8_t *member = request->body.data + request->body.size - sizeof timeout_ms;
    memcpy(&timeout_ms, member, sizeof timeout_ms);
    timeout_ms = MAX(timeout_ms - elapsed_ms, 0);
    memcpy(member, &timeout_ms, sizeof timeout_ms);
}

uint64_t client_reconnects(const struct client *client)
{
    return MAX(client->uplink.links - client->uplink.moves, client->logins) - 1;
}

/* Queues a heartbeat, which carries the worker's statistics, and sets the time of the next. */
static void send_heartbeat(struct client *client, int64_t now)
{
    struct uplink *uplink = &client->uplink;
    struct worker_report report = {
        .transport_notes = choice_notes(&uplink->choice),
        .unacknowledged_bytes = atomic_load(&uplink->ring->head) - uplink->stored,
        .reconnects = client_reconnects(client),
    };
    if (client->fill_report)
        client->fill_report(client, &report);
    struct codec body = channel_begin(&client->channel, MESSAGE_HEARTBEAT, 0);
    worker_report_codec(&body, &report);
    channel_end(&client->channel);
    client->heartbeat_at = now + MIN(client->lease_ms / 10, MAX_HEARTBEAT_MS);
    stall_watch_on_heartbeat(&uplink->stall, now);
}

/* When the next heartbeat is due: by the lease, or sooner to learn whether the link has stalled. */
static int64_t heartbeat_due_at(const struct client *client)
{
    return MIN(client->heartbeat_at, stall_watch_due(&client->uplink.stall));
}

/* While logged in: sends a heartbeat if one is due, the ring's new bytes, and the requests that are
 * ready. Ends the client if no transport works. */
static int send_rows_and_requests(struct client *client, int64_t now)
{
    if (now >= heartbeat_due_at(client))
        send_heartbeat(client, now);
    struct uplink *uplink = &client->uplink;
    if (!client->hello.reader) {
        int status = uplink_step(uplink, now, &client->error);
        if (status != 0) {
            error_prefix(&client->error,
                         "cannot send rows to the aggregator at %s: ", client->address);
            channel_post(&client->channel, MESSAGE_GOODBYE, 0, NULL, 0);
            channel_flush(&client->channel, NULL);
            set_client_state(client, CLIENT_ENDED, NEVER);
            return status;
        }
    }
    for (struct request *request = client->requests; request; request = request->next) {
        if (may_send_request(client, request)) {
            if (request->type == REQUEST_WAIT && request->sent_at)
                shorten_wait_timeout(request, now - request->sent_at);
            /* A dataset may finish between heartbeats, and its statistics should be current by
             * then. */
            if (request->type == REQUEST_FINISH)
                send_heartbeat(client, now);
            request->sent_at = now;
            channel_post(&client->channel, request->type, request->id, request->body.data,
                         request->body.size);
            request->sent = true;
        }
    }
    return 0;
}

/* Does one round of I/O: reconnects if that is due, handles the aggregator's messages, and sends
 * what is waiting. After a failure, the caller must drop the connection. */
static int drive_connection(struct client *client, int64_t now)
{
    if (client->state == CLIENT_DOWN) {
        if (now < client->state_ends_at)
            return 0;
        TRY(begin_login(client, now));
    }
    TRY(receive_messages(client, now));
    if (now >= client->state_ends_at)
        return FAIL(&client->error, MUSTER_E_DISCONNECTED, "no answer");
    if (client->state == CLIENT_LOGGED_IN)
        TRY(send_rows_and_requests(client, now));
    TRY(channel_flush(&client->channel, &client->error));
    /* This comes last, so that the aggregator works on the login meanwhile. */
    if (client->state == CLIENT_LOGGING_IN)
        uplink_step_early(&client->uplink);
    return 0;
}

void client_start(struct client *client, int64_t connect_timeout_ms, int64_t now)
{
    client->uplink.network = client->network;
    client->uplink.channel = &client->channel;
    client->started_at = now;
    client->give_up_at = client->uplink.choice.connect_by = now + connect_timeout_ms;
    set_client_state(client, CLIENT_DOWN, now);
}

int64_t client_step(struct client *client, int64_t now)
{
    if (client->state == CLIENT_ENDED)
        return NEVER;
    /* Time that this process spent suspended is not held against the aggregator. */
    if (client->logins && now > client->step_due_at)
        client->give_up_at += now - client->step_due_at;
    int status = drive_connection(client, now);
    if (client->state == CLIENT_ENDED)
        return NEVER;

    /* A peer that has not proved the token cannot end a session: the handshake may have been
     * damaged, or another program may have the port while the aggregator restarts. */
    bool is_final = !client->logins || (client->channel.stream && client->channel.stream->token);
    if (status == MUSTER_E_DENIED && client->replace_token && client->replace_token(client, now))
        is_final = false;
    if (status != 0 && client->state == CLIENT_LEAVING) {
        end_as_closed(client);
    } else if (status == MUSTER_E_DENIED && is_final) {
        end_as_refused(client);
    } else if ((is_refusal(status) && is_final) || (status == MUSTER_E_SYSTEM && !client->logins)) {
        error_prefix(&client->error, "cannot talk to the aggregator at %s: ", client->address);
        set_client_state(client, CLIENT_ENDED, NEVER);
    } else if (status != 0) {
        disconnect_and_back_off(client, now);
    }
    if (client->state < CLIENT_LEAVING && now >= client->give_up_at)
        end_as_unreachable(client, now);

    int64_t next = client->state_ends_at;
    if (client->state < CLIENT_LEAVING)
        next = MIN(next, client->give_up_at);
    if (client->state == CLIENT_LOGGED_IN)
        next = MIN(next, heartbeat_due_at(client));
    if (client->state == CLIENT_LOGGED_IN && !client->hello.reader)
        next = MIN(next, client->uplink.deadline);
    return client->step_due_at = next;
}

void client_reconnect(struct client *client, int64_t now)
{
    set_client_state(client, CLIENT_DOWN, now);
}

bool client_is_ready(const struct client *client)
{
    return client->state == CLIENT_LOGGED_IN &&
           (client->hello.reader || client->uplink.state == UPLINK_UP);
}

bool client_is_drained(struct client *client)
{
    return !client->requests && client->uplink.stored == atomic_load(&client->uplink.ring->head);
}

int client_request_sync(struct client *client, struct muster_error *error)
{
    uint64_t stored = client->uplink.stored;
    bool is_synced = client->synced_to == stored && client->synced_id >= client->last_change_id;
    if (is_synced || !client->aggregator_syncs || client->state != CLIENT_LOGGED_IN)
        return 0;
    struct request *request = handle_request_new(REQUEST_FLUSH, stored, (struct handle_request){0});
    if (!request || request->body.failed) {
        request_free(request);
        return FAIL_MEMORY(error);
    }
    request->detached = true;
    client_submit(client, request);
    return 0;
}

void client_leave(struct client *client, int64_t now)
{
    if (client->state == CLIENT_LOGGED_IN) {
        send_heartbeat(client, now);
        uplink_close(&client->uplink);
        channel_post(&client->channel, MESSAGE_GOODBYE, 0, NULL, 0);
        set_client_state(client, CLIENT_LEAVING, now + GOODBYE_MS);
    } else if (client->state < CLIENT_LEAVING) {
        end_as_closed(client);
    }
}

void client_free(struct client *client)
{
    if (client->state != CLIENT_ENDED)
        end_as_closed(client);
    choice_free(&client->uplink.choice);
    explicit_bzero(&client->token, sizeof client->token);
}
