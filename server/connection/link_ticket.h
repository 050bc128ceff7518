/* A link that is a second TCP connection proves which login it belongs to with a ticket. It may be
 * accepted by another thread, so its stream is passed through the registry. These take its lock. */
#ifndef SERVER_CONNECTION_LINK_TICKET_H
#define SERVER_CONNECTION_LINK_TICKET_H

#include "common/wire/network.h"
#include "server/base/hash_table.h"
#include "server/job/aggregator.h"

/* All zeros is one that has not been issued. */
struct link_ticket {
    struct hash_link in_table;
    struct nonce nonce;
    struct waker *waker;  /* of the connection that awaits the stream; NULL unless one does */
    const char *identity; /* of the token that the login has, and that the stream must have */
    struct stream *stream;
};

/* Registers that a control connection expects its worker to open a data connection with the token
 * of that `identity`, and to show `nonce` on it. When it does, the stream is put in `ticket` and
 * `waker` is woken. `identity` is borrowed. */
void link_ticket_issue(struct registry *registry, struct link_ticket *ticket,
                       const struct nonce *nonce, const char *identity, struct waker *waker);

/* Passes a worker's new data stream to the control connection that registered `nonce` for it, and
 * wakes that connection. Returns false, and leaves the stream to the caller, if no connection with
 * the same token is waiting with that nonce. */
bool link_ticket_redeem(struct registry *registry, const struct nonce *nonce,
                        struct stream *stream);

/* Returns the data stream that a worker has opened with this ticket's nonce, which the caller then
 * owns. Returns NULL if none has arrived, or it has been taken already. */
struct stream *link_ticket_take_stream(struct registry *registry, struct link_ticket *ticket);

/* Stops expecting a worker's data stream: unregisters the ticket's nonce, so that a stream that
 * presents it later is turned away. Does nothing if the ticket is not registered. */
void link_ticket_cancel(struct registry *registry, struct link_ticket *ticket);

#endif
