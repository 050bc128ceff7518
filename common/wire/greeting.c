#include "common/wire/greeting.h"

/* The only release of protocol 1. It speaks no TLS. */
#define FIRST_RELEASE "0.1.0"

/* Fails with an error that names two releases whose protocols differ, and says to upgrade. */
static int refuse_other_protocol(const char *client_release, const char *aggregator_release,
                                 struct muster_error *error)
{
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "the client is Muster %.32s and the aggregator is Muster %s, which speak different "
                "protocols; upgrade the aggregator and the workers together, between jobs",
                client_release, aggregator_release);
}

int greeting_check(const struct message *message, struct muster_error *error)
{
    struct codec body = codec_reader(message->body.in, message->body.size);
    struct login_greeting greeting;
    login_greeting_codec(&body, &greeting);
    bool greets = message->type == MESSAGE_HELLO || message->type == MESSAGE_ADMIN_QUERY;
    if (!greets || greeting.magic != PROTOCOL_MAGIC || greeting.protocol == 0)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed login: the peer is not a Muster worker");
    if (greeting.protocol != PROTOCOL_NUMBER)
        return refuse_other_protocol(greeting.release, MUSTER_VERSION, error);
    return 0;
}

/* Whether the peer's first bytes agree with the `size` bytes of `start`, as far as they go. */
static bool begins_as(const struct buffer *first, const void *start, size_t size)
{
    return memcmp(first->data, start, MIN(first->size, size)) == 0;
}

/* Whether the peer's first bytes are those of a message of that type. */
static bool begins_as_message(const struct buffer *first, uint32_t type)
{
    return begins_as(first, &type, sizeof type);
}

int refuse_plaintext_client(const struct buffer *first, struct buffer *answer,
                            struct muster_error *error)
{
    struct muster_error refusal;
    refuse_other_protocol(FIRST_RELEASE, MUSTER_VERSION, &refusal);
    struct channel plaintext = {.outbox = *answer};
    channel_post_failure(&plaintext, MESSAGE_FATAL, 0, PROTOCOL_NUMBER, &refusal);
    *answer = plaintext.outbox;
    if (begins_as_message(first, MESSAGE_HELLO) || begins_as_message(first, MESSAGE_QUERY_OF_0_1))
        return error_copy(error, &refusal);
    return FAIL(error, MUSTER_E_PROTOCOL, "it does not begin as TLS; the peer may not be Muster");
}

int refuse_plaintext_aggregator(const struct buffer *first, struct muster_error *error)
{
    if (begins_as_message(first, MESSAGE_FATAL))
        return refuse_other_protocol(MUSTER_VERSION, FIRST_RELEASE, error);
    if (begins_as(first, "HTTP/", strlen("HTTP/")))
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "it answers in HTTP, so this may be the port of --http; use that of --listen");
    return FAIL(error, MUSTER_E_PROTOCOL,
                "it does not speak TLS, so the peer may not be Muster; check that the address is "
                "that of `muster serve --listen`");
}

int fatal_message_to_error(struct message *message, struct muster_error *error)
{
    struct failure failure;
    failure_codec(&message->body, &failure);
    TRY(message_check(message, error));
    return FAIL(error, failure.code, "%s", failure.message);
}
