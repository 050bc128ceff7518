/* How a client and an aggregator of different protocols refuse each other. The refusal names both
 * releases, and the cure. */
#ifndef COMMON_WIRE_GREETING_H
#define COMMON_WIRE_GREETING_H

#include "common/wire/channel.h"

/* Fails unless a client's first message to the aggregator is a login or an admin query that begins
 * with Muster's magic number and this build's protocol number. It leaves the message's body unread,
 * and looks at nothing after the client's release. */
int greeting_check(const struct message *message, struct muster_error *error);

/* On the aggregator: fails for a peer whose `first` bytes do not begin as TLS, and appends to
 * `answer` the MESSAGE_FATAL by which release 0.1.0 learns that it must be upgraded. */
int refuse_plaintext_client(const struct buffer *first, struct buffer *answer,
                            struct muster_error *error);

/* On a client: fails for a peer whose `first` bytes do not begin as TLS, and says what they look
 * like. It quotes none of them. */
int refuse_plaintext_aggregator(const struct buffer *first, struct muster_error *error);

/* Decodes the error that the aggregator sends before it closes a connection into `error`, and
 * returns its code, which is never 0. */
int fatal_message_to_error(struct message *message, struct muster_error *error);

#endif
