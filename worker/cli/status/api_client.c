/* Requests the admin API's documents from the aggregator, on a new connection for each. */
#include <poll.h>
#include <stdio.h>

#include "common/wire/greeting.h"
#include "worker/cli/print_json.h"
#include "worker/cli/status/status.h"

/* An answer is a page, so this is far above any that an aggregator gives. */
#define MAX_ANSWER_BYTES (64 * MIB)

enum { ANSWER_MS = 10000 };

void api_client_describe_flags(struct api_client *client, struct flag out[static API_CLIENT_FLAGS])
{
    login_describe_flags(&client->login, out);
    out[LOGIN_FLAGS] = (struct flag){"--json", NULL, "print JSON", &client->json};
}

int api_client_init(struct api_client *client, struct muster_error *error)
{
    TRY(login_resolve(&client->login, &client->credentials, error));
    TRY(token_parse(client->credentials.token, &client->token, error));
    return sockets_init(&client->sockets, client->credentials.address, "the address", error);
}

void query_add_parameter(struct buffer *parameters, const char *name, const char *value)
{
    if (!value)
        return;
    buffer_printf(parameters, "&%s=", name);
    for (; *value; value++)
        buffer_printf(parameters, "%%%02X", (uint8_t)*value);
}

/* Blocks until the channel can receive or send, or the deadline comes. Fails if the deadline had
 * already passed. */
static int poll_until(const struct channel *channel, int64_t deadline, struct muster_error *error)
{
    int64_t left_ms = deadline - clock_ms();
    if (left_ms <= 0)
        return FAIL(error, MUSTER_E_TIMEOUT, "no answer");
    poll(&(struct pollfd){channel_descriptor(channel), channel_events(channel)}, 1,
         (int)MIN(left_ms, INT32_MAX));
    return 0;
}

/* Opens `channel` to the client's current address, sends a query for the API path `target`, and
 * waits for the reply, which goes in `out`. The caller closes the channel, even after a failure. */
static int send_query(struct api_client *client, struct channel *channel, const char *target,
                      struct message *out, struct muster_error *error)
{
    struct stream *stream;
    TRY(sockets_connect(&client->sockets, client->route, &client->token, &stream, error));
    channel_open(channel, stream, MAX_ANSWER_BYTES);
    struct codec body = channel_begin(channel, MESSAGE_ADMIN_QUERY, 0);
    admin_query_codec(&body, &(struct admin_query){target});
    channel_end(channel);
    int64_t deadline = clock_ms() + client->credentials.connect_timeout_ms;
    do {
        TRY(poll_until(channel, deadline, error));
        TRY(channel_receive(channel, out, error));
        if (out->type || !channel_backlog(channel))
            continue;
        TRY(channel_flush(channel, error));
        if (!channel_backlog(channel))
            deadline = MAX(deadline, clock_ms() + ANSWER_MS);
    } while (!out->type);
    return 0;
}

/* Gives the JSON document in the aggregator's reply, for the caller to free, or fails with the
 * error that the reply reports. */
static int parse_reply(const struct api_client *client, struct message *message, json_t **out,
                       struct muster_error *error)
{
    const char *address = client->credentials.address;
    if (message->type == MESSAGE_FATAL) {
        int status = fatal_message_to_error(message, error);
        error_prefix(error, "the aggregator at %s refused: ", address);
        return status;
    }
    struct admin_answer answer;
    admin_answer_codec(&message->body, &answer);
    json_t *json = message->type == MESSAGE_REPLY ? json_loads(answer.json, 0, NULL) : NULL;
    if (!json)
        return FAIL(error, MUSTER_E_PROTOCOL, "%s did not answer as Muster does", address);
    if (answer.status == STATUS_OK) {
        *out = json;
        return 0;
    }
    int code = answer.status == STATUS_BAD_REQUEST ? MUSTER_E_INVALID : MUSTER_E_NOT_FOUND;
    error_set(error, code, "%s", member_text(json, "error"));
    json_decref(json);
    return code;
}

/* Gives the JSON document at the API path `target`, for the caller to free. It tries each of the
 * aggregator's addresses until one answers, and remembers that one. */
static int fetch_document(struct api_client *client, const char *target, json_t **out,
                          struct muster_error *error)
{
    struct muster_error cause = {0};
    for (size_t tries = 0; tries < client->sockets.address_count; tries++, client->route++) {
        struct channel channel = {0};
        struct message message;
        int sent = send_query(client, &channel, target, &message, &cause);
        int status = sent == 0 ? parse_reply(client, &message, out, error) : 0;
        channel_close(&channel);
        if (sent == 0)
            return status;
        if (is_refusal(sent))
            return FAIL(error, sent,
                        sent == MUSTER_E_DENIED ? "the aggregator at %s refused: %s"
                                                : "cannot talk to the aggregator at %s: %s",
                        client->credentials.address, cause.message);
    }
    return FAIL(error, MUSTER_E_DISCONNECTED,
                "cannot reach an aggregator at %s (%s); check that `muster serve` is running, and "
                "that this is its --listen address",
                client->credentials.address, cause.message);
}

int api_client_fetch_totals(struct api_client *client, json_t *document, struct muster_error *error)
{
    json_t *totals = NULL;
    TRY(fetch_document(client, "/api/v1/totals", &totals, error));
    return json_object_set_new(document, "totals", totals) == 0 ? 0 : FAIL_MEMORY(error);
}

/* Gives the page of the API's list `route` that begins at `offset`, for the caller to free. The
 * list is filtered by `parameters`, as in "&state=open", and by --job. */
static int fetch_page(struct api_client *client, const char *route, const char *parameters,
                      json_int_t offset, json_t **out, struct muster_error *error)
{
    struct buffer target = {0};
    buffer_printf(&target, "/api/v1/%s?limit=%d&offset=%" JSON_INTEGER_FORMAT "%s", route,
                  MAX_PAGE_ITEMS, offset, parameters);
    query_add_parameter(&target, "job", client->login.job);
    const char *text = buffer_text(&target);
    int status = target.failed ? FAIL_MEMORY(error) : fetch_document(client, text, out, error);
    buffer_free(&target);
    return status;
}

int api_client_fetch_list(struct api_client *client, const char *route, const char *parameters,
                          json_t *document, struct muster_error *error)
{
    for (json_int_t offset = 0, next;; offset = next) {
        json_t *page = NULL;
        TRY(fetch_page(client, route, parameters, offset, &page, error));
        next = json_integer_value(json_object_get(page, "next"));
        json_object_del(page, "next");
        json_object_del(page, "total");
        int failed = offset == 0 ? json_object_update(document, page)
                                 : json_array_extend(json_object_get(document, route),
                                                     json_object_get(page, route));
        json_decref(page);
        if (failed)
            return FAIL_MEMORY(error);
        if (next <= offset)
            return 0;
    }
}

int api_client_print(const struct api_client *client, const json_t *document, struct buffer *text,
                     struct muster_error *error)
{
    if (text->failed)
        return FAIL_MEMORY(error);
    bool printed = client->json ? print_json(document, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15))
                                : fputs(buffer_text(text), stdout) != EOF;
    return printed && fflush(stdout) == 0 ? 0 : FAIL_ERRNO(error, "cannot print");
}
