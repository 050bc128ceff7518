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

/* Registers a ticket under `nonce`, so that `waker` is woken when a data link's socket presents
 * it. */
int link_ticket_issue(struct registry *registry, struct link_ticket *ticket,
                      const struct nonce *nonce, struct waker *waker, struct muster_error *error);

/* Gives the socket to the ticket that has that nonce, and wakes its connection. Returns false, and
 * leaves the socket to the caller, if no such ticket is waiting. */
bool link_ticket_redeem(struct registry *registry, const struct nonce *nonce, int socket);

/* Returns the socket that has come for the ticket, once, or else -1. */
int link_ticket_take_socket(struct registry *registry, struct link_ticket *ticket);

/* Withdraws the ticket, so that no socket comes for it after this. It need not have been issued. */
void link_ticket_cancel(struct registry *registry, struct link_ticket *ticket);

#endif
