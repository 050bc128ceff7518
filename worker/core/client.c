#include "worker/core/client.h"

#include <poll.h>
#include <stdio.h>
#include <utlist.h>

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
    LL_DELETE(client->requests, request);
}

static void complete(struct client *client, struct request *request)
{
    request->done = true;
    if (request->type == REQUEST_FINISH && !client->finish_error.code)
        client->finish_error = request->error;
    if (request->detached)
        request_free(request);
}

static void fail_requests(struct client *client)
{
    while (client->requests) {
        struct request *request = client->requests;
        LL_DELETE(client->requests, request);
        request->error = client->error;
        complete(client, request);
    }
}

void client_submit(struct client *client, struct request *request)
{
    request->id = ++client->last_request_id;
    LL_APPEND(client->requests, request);
    if (client->state == CLIENT_ENDED)
        fail_requests(client);
}

static void enter(struct client *client, enum client_state state, int64_t until)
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
        fail_requests(client);
}

static void end_closed(struct client *client)
{
    error_set(&client->error, MUSTER_E_DISCONNECTED, "this worker has been closed");
    enter(client, CLIENT_ENDED, NEVER);
}

/* A connection that has been silent this long is replaced, leaving time for two more tries. */
static int64_t patience_ms(const struct client *client)
{
    return client->logins ? client->lease_ms / 3 : FIRST_LOGIN_MS;
}

static void go_down(struct client *client, int64_t now)
{
    if (client->state != CLIENT_LOGGED_IN)
        client->route++;
    int64_t longest = client->logins ? MIN(MAX_BACKOFF_MS, client->lease_ms / 10) : MAX_BACKOFF_MS;
    client->backoff_ms = MIN(MAX(2 * client->backoff_ms, MIN_BACKOFF_MS), longest);
    enter(client, CLIENT_DOWN, now + client->backoff_ms);
}

static void give_up(struct client *client, int64_t now)
{
    const char *reason = client->state == CLIENT_DOWN ? client->error.message : "no answer";
    if (client->logins)
        error_set(&client->error, MUSTER_E_DISCONNECTED,
                  "lost the aggregator at %s: nothing was heard from it for a lease of %g s (%s)",
                  client->address, seconds_of(client->lease_ms), reason);
    else
        error_set(&client->error, MUSTER_E_DISCONNECTED,
                  "cannot reach an aggregator at %s after %.1f s (%s); check that `muster serve` "
                  "is running and listens on that address",
                  client->address, seconds_of(now - client->started_at), reason);
    enter(client, CLIENT_ENDED, NEVER);
}

static int begin_login(struct client *client, int64_t now)
{
    int socket;
    TRY(client->network->connect(client->network, client->route, &socket, &client->error));
    channel_open(&client->channel, client->network, socket, MAX_LOGIN_BYTES);
    client->hello.process_age_ms = now - client->process_started_at;
    client->hello.stored = client->uplink.stored;
    struct codec body = channel_begin(&client->channel, MESSAGE_HELLO, 0);
    hello_codec(&body, &client->hello);
    channel_end(&client->channel);
    enter(client, CLIENT_LOGGING_IN, now + patience_ms(client));
    return 0;
}

static int on_welcome(struct client *client, struct message *message, int64_t now)
{
    struct welcome welcome;
    welcome_codec(&message->body, &welcome);
    TRY(message_check(message, &client->error));
    if (client->logins++ == 0)
        snprintf(client->job, sizeof client->job, "%s", welcome.job);
    client->hello.aggregator = welcome.aggregator;
    client->lease_ms = welcome.lease_ms;
    client->backoff_ms = 0;
    client->heartbeat_at = now;
    client->channel.max_message_size = MAX_REPLY_BYTES;
    enter(client, CLIENT_LOGGED_IN, NEVER);
    return 0;
}

static int on_push_refused(struct client *client, struct message *message)
{
    struct failure failure;
    failure_codec(&message->body, &failure);
    TRY(message_check(message, &client->error));
    client->on_refused(client, &failure);
    return 0;
}

static int on_fatal(struct client *client, struct message *message)
{
    int status = fatal_message_to_error(message, &client->error);
    error_prefix(&client->error, "the aggregator at %s refused this worker: ", client->address);
    enter(client, CLIENT_ENDED, NEVER);
    return status;
}

static int on_answer(struct client *client, struct message *message)
{
    struct request *request;
    LL_SEARCH_SCALAR(client->requests, request, id, message->request);
    if (!request) /* it was withdrawn */
        return 0;
    if (message->type == MESSAGE_FAILED) {
        struct failure failure;
        failure_codec(&message->body, &failure);
        TRY(message_check(message, &client->error));
        error_set(&request->error, failure.code, "%s", failure.message);
    } else if (message->body.size) { /* so that no want of memory turns a plain yes into an error */
        buffer_append(&request->reply, message->body.in, message->body.size);
        if (request->reply.failed)
            (void)FAIL_MEMORY(&request->error);
    }
    client_withdraw(client, request);
    complete(client, request);
    return 0;
}

static int on_message(struct client *client, struct message *message, int64_t now)
{
    if (message->type == MESSAGE_FATAL)
        return on_fatal(client, message);
    if (client->state == CLIENT_LOGGING_IN) {
        if (message->type == MESSAGE_WELCOME)
            return on_welcome(client, message, now);
        if (message->type == MESSAGE_RETRY)
            return FAIL(&client->error, MUSTER_E_DISCONNECTED,
                        "it was stopping, or had not yet let go of the last connection");
        return FAIL(&client->error, MUSTER_E_PROTOCOL,
                    "it did not answer the login as Muster does");
    }
    switch (message->type) {
    case MESSAGE_REFUSED:
        return on_push_refused(client, message);
    case MESSAGE_REPLY:
    case MESSAGE_FAILED:
        return on_answer(client, message);
    default:
        return uplink_on_message(&client->uplink, message, now, &client->error);
    }
}

static int receive_messages(struct client *client, int64_t now)
{
    uint64_t bytes_before = client->channel.bytes_read;
    struct message message;
    do {
        TRY(channel_receive(&client->channel, &message, &client->error));
        if (message.type)
            TRY(on_message(client, &message, now));
        if (client->state == CLIENT_LOGGED_IN && client->channel.bytes_read != bytes_before) {
            client->state_ends_at = now + patience_ms(client);
            client->give_up_at = now + client->lease_ms;
        }
    } while (message.type);
    return 0;
}

/* If a release overtook the answer to an earlier request, and that answer were lost, the request
 * would be sent again for a handle that is gone. Every body begins with its handle. */
static bool may_send(const struct client *client, const struct request *request)
{
    if (request->sent || request->after > client->uplink.stored)
        return false;
    for (const struct request *earlier = client->requests;
         request->type == REQUEST_RELEASE && earlier != request; earlier = earlier->next)
        if (memcmp(earlier->body.data, request->body.data, sizeof(uint32_t)) == 0)
            return false;
    return true;
}

/* A wait that is sent again keeps its deadline. Its timeout is the last member of its body. */
static void shorten_wait(struct request *request, int64_t elapsed_ms)
{
    int64_t timeout_ms;
    uint8_t *member = request->body.data + request->body.size - sizeof timeout_ms;
    memcpy(&timeout_ms, member, sizeof timeout_ms);
    timeout_ms = MAX(timeout_ms - elapsed_ms, 0);
    memcpy(member, &timeout_ms, sizeof timeout_ms);
}

uint64_t client_reconnects(const struct client *client)
{
    return MAX(client->uplink.links, client->logins) - 1;
}

static void send_heartbeat(struct client *client, int64_t now)
{
    struct uplink *uplink = &client->uplink;
    struct worker_report report = {
        /* Not buffer_text, which would write to what muster_stats has lent out. */
        .transport_notes =
            uplink->notes.size && !uplink->notes.failed ? (const char *)uplink->notes.data : "",
        .unacknowledged_bytes = atomic_load(&uplink->ring->head) - uplink->stored,
        .reconnects = client_reconnects(client),
    };
    if (client->complete_report)
        client->complete_report(client, &report);
    struct codec body = channel_begin(&client->channel, MESSAGE_HEARTBEAT, 0);
    worker_report_codec(&body, &report);
    channel_end(&client->channel);
    client->heartbeat_at = now + MIN(client->lease_ms / 10, MAX_HEARTBEAT_MS);
}

static int send_work(struct client *client, int64_t now)
{
    if (now >= client->heartbeat_at)
        send_heartbeat(client, now);
    struct uplink *uplink = &client->uplink;
    if (!client->hello.reader) {
        uplink->route = client->route;
        uplink->lease_ms = client->lease_ms;
        int status = uplink_step(uplink, now, &client->error);
        if (status != 0) {
            error_prefix(&client->error,
                         "cannot send rows to the aggregator at %s: ", client->address);
            channel_post(&client->channel, MESSAGE_GOODBYE, 0, NULL, 0);
            channel_flush(&client->channel, NULL);
            enter(client, CLIENT_ENDED, NEVER);
            return status;
        }
    }
    for (struct request *request = client->requests; request; request = request->next) {
        if (may_send(client, request)) {
            if (request->type == REQUEST_WAIT && request->sent_at)
                shorten_wait(request, now - request->sent_at);
            /* A pass may be shorter than a heartbeat, and whoever sees its end should see this. */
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

/* Any failure here costs the connection. */
static int converse(struct client *client, int64_t now)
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
        TRY(send_work(client, now));
    return channel_flush(&client->channel, &client->error);
}

void client_start(struct client *client, int64_t connect_timeout_ms, int64_t now)
{
    client->channel.socket = -1;
    client->uplink.channel = &client->channel;
    client->started_at = now;
    client->give_up_at = client->uplink.connect_by = now + connect_timeout_ms;
    enter(client, CLIENT_DOWN, now);
}

int64_t client_step(struct client *client, int64_t now)
{
    if (client->state == CLIENT_ENDED)
        return NEVER;
    /* Time that this process spent suspended is not held against the aggregator. */
    if (client->logins && now > client->step_due_at)
        client->give_up_at += now - client->step_due_at;
    int status = converse(client, now);
    if (client->state == CLIENT_ENDED)
        return NEVER;

    if (status != 0 && client->state == CLIENT_LEAVING) {
        end_closed(client);
    } else if (status == MUSTER_E_PROTOCOL) {
        error_prefix(&client->error, "cannot talk to the aggregator at %s: ", client->address);
        enter(client, CLIENT_ENDED, NEVER);
    } else if (status != 0) {
        go_down(client, now);
    }
    if (client->state < CLIENT_LEAVING && now >= client->give_up_at)
        give_up(client, now);

    int64_t next = client->state_ends_at;
    if (client->state < CLIENT_LEAVING)
        next = MIN(next, client->give_up_at);
    if (client->state == CLIENT_LOGGED_IN)
        next = MIN(next, client->heartbeat_at);
    if (client->state == CLIENT_LOGGED_IN && !client->hello.reader)
        next = MIN(next, client->uplink.deadline);
    return client->step_due_at = next;
}

short client_events(const struct client *client)
{
    return channel_backlog(&client->channel) ? POLLIN | POLLOUT : POLLIN;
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

void client_leave(struct client *client, int64_t now)
{
    if (client->state == CLIENT_LOGGED_IN) {
        send_heartbeat(client, now);
        uplink_close(&client->uplink);
        channel_post(&client->channel, MESSAGE_GOODBYE, 0, NULL, 0);
        enter(client, CLIENT_LEAVING, now + GOODBYE_MS);
    } else if (client->state < CLIENT_LEAVING) {
        end_closed(client);
    }
}

void client_free(struct client *client)
{
    if (client->state != CLIENT_ENDED)
        end_closed(client);
    buffer_free(&client->uplink.notes);
}
