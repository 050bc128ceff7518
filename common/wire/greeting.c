#include "common/wire/greeting.h"

/* The only release of protocol 1. It names itself neither in a greeting nor in a MESSAGE_FATAL. */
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
    bool greets = message->type == MESSAGE_HELLO || message->type == MESSAGE_ADMIN_QUERY ||
                  message->type == MESSAGE_QUERY_OF_0_1;
    if (!greets || greeting.magic != PROTOCOL_MAGIC || greeting.protocol == 0)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed login: the peer is not a Muster worker");
    /* These two have a token where the release would be, which must not be quoted. */
    if (message->type == MESSAGE_QUERY_OF_0_1 || greeting.protocol == 1)
        return refuse_other_protocol(FIRST_RELEASE, MUSTER_VERSION, error);
    if (greeting.protocol != PROTOCOL_NUMBER)
        return refuse_other_protocol(greeting.release, MUSTER_VERSION, error);
    return 0;
}

int fatal_message_to_error(struct message *message, struct muster_error *error)
{
    struct failure failure;
    failure_codec(&message->body, &failure);
    TRY(message_check(message, error));
    /* Protocol 1 misreads a later greeting, so what it says of the login would mislead. */
    if (failure.subject == 0)
        return refuse_other_protocol(MUSTER_VERSION, FIRST_RELEASE, error);
    return FAIL(error, failure.code, "%s", failure.message);
}
