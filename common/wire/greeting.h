/* How a client and an aggregator of different protocols refuse each other. The refusal names both
 * releases, and the cure. */
#ifndef COMMON_WIRE_GREETING_H
#define COMMON_WIRE_GREETING_H

#include "common/wire/channel.h"

/* Fails unless a client's first message to the aggregator is a login or an admin query that begins
 * with Muster's magic number and this build's protocol number. It leaves the message's body unread,
 * and looks at nothing after the client's release. */
int greeting_check(const struct message *message, struct muster_error *error);

/* Decodes the error that the aggregator sends before it closes a connection into `error`, and
 * returns its code, which is never 0. If release 0.1.0 sent it, the error says instead that the two
 * releases speak different protocols. */
int fatal_message_to_error(struct message *message, struct muster_error *error);

#endif
