/* How a client and an aggregator of different protocols refuse each other. The refusal names both
 * releases, and the cure. */
#ifndef COMMON_WIRE_GREETING_H
#define COMMON_WIRE_GREETING_H

#include "common/wire/channel.h"

/* For the aggregator, on a connection's first message: fails unless that greets as a client of this
 * protocol does. Nothing after the greeting is looked at, and the body is left unread. */
int greeting_check(const struct message *message, struct muster_error *error);

/* For a client: fails with what a MESSAGE_FATAL says. */
int fatal_message_to_error(struct message *message, struct muster_error *error);

#endif
