/* How a client and an aggregator of different protocols refuse each other. The refusal names both
 * releases, and the cure. */
#ifndef COMMON_WIRE_GREETING_H
#define COMMON_WIRE_GREETING_H

#include "common/wire/channel.h"

/* Fails unless a connection's first message to the aggregator begins with the greeting of a client
 * of this protocol. Nothing after the greeting is looked at, and the body is left unread. */
int greeting_check(const struct message *message, struct muster_error *error);

/* Decodes the aggregator's MESSAGE_FATAL into `error`, and returns its code, which is never 0. One
 * from protocol 1 becomes an error that names both releases. */
int fatal_message_to_error(struct message *message, struct muster_error *error);

#endif
