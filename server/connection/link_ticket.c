#include "server/connection/link_ticket.h"

int link_ticket_issue(struct registry *registry, struct link_ticket *ticket,
                      const struct nonce *nonce, struct waker *waker, struct muster_error *error)
{
    lock_acquire(&registry->lock);
    ticket->nonce = *nonce;
    HASH_ADD(hh, registry->link_tickets, nonce, sizeof *nonce, ticket);
    bool added = HASH_WAS_ADDED(ticket);
    ticket->waker = added ? waker : NULL;
    lock_release(&registry->lock);
    return added ? 0 : FAIL_MEMORY(error);
}

bool link_ticket_redeem(struct registry *registry, const struct nonce *nonce, int socket)
{
    struct link_ticket *ticket;
    lock_acquire(&registry->lock);
    HASH_FIND(hh, registry->link_tickets, nonce, sizeof *nonce, ticket);
    if (ticket) {
        HASH_DEL(registry->link_tickets, ticket);
        waker_wake(ticket->waker);
        ticket->waker = NULL;
        ticket->has_socket = true;
        ticket->socket = socket;
    }
    lock_release(&registry->lock);
    return ticket != NULL;
}

int link_ticket_take_socket(struct registry *registry, struct link_ticket *ticket)
{
    lock_acquire(&registry->lock);
    int socket = ticket->has_socket ? ticket->socket : -1;
    ticket->has_socket = false;
    lock_release(&registry->lock);
    return socket;
}

void link_ticket_cancel(struct registry *registry, struct link_ticket *ticket)
{
    lock_acquire(&registry->lock);
    if (ticket->waker)
        HASH_DEL(registry->link_tickets, ticket);
    ticket->waker = NULL;
    lock_release(&registry->lock);
}
