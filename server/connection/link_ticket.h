/* A link that is a second TCP connection proves which login it belongs to with a ticket. It may be
 * accepted by another thread, so its socket is passed through the registry. These take its lock. */
#ifndef SERVER_CONNECTION_LINK_TICKET_H
#define SERVER_CONNECTION_LINK_TICKET_H

#include "server/base/hash.h"
#include "server/job/aggregator.h"

/* All zeros is one that has not been issued. */
struct link_ticket {
    UT_hash_handle hh;
    struct nonce nonce;
    struct waker *waker; /* of the connection that awaits the socket; NULL unless one does */
    bool has_socket;
    int socket;
};

/* Registers that a control connection expects its worker to open a data socket, which will identify
 * itself with `nonce`. When it does, the socket is put in `ticket` and `waker` is woken. Fails if
 * there is no memory. */
int link_ticket_issue(struct registry *registry, struct link_ticket *ticket,
                      const struct nonce *nonce, struct waker *waker, struct muster_error *error);

/* Passes a worker's newly accepted data socket to the control connection that registered `nonce`
 * for it, and wakes that connection. Returns false, and leaves the socket to the caller, if no
 * connection is waiting with that nonce. */
bool link_ticket_redeem(struct registry *registry, const struct nonce *nonce, int socket);

/* Returns the data socket that a worker has opened with this ticket's nonce, which the caller then
 * owns. Returns -1 if none has arrived, or it has been taken already. */
int link_ticket_take_socket(struct registry *registry, struct link_ticket *ticket);

/* Stops expecting a worker's data socket: unregisters the ticket's nonce, so that a socket that
 * presents it later is turned away. Does nothing if the ticket is not registered. */
void link_ticket_cancel(struct registry *registry, struct link_ticket *ticket);

#endif
