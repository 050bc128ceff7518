#include "server/connection/link_ticket.h"

int link_ticket_issue(struct registry *registry, struct link_ticket *ticket,
                      const struct nonce *nonce, const char *identity, struct waker *waker,
                      struct muster_error *error)
{
    lock_acquire(&registry->lock);
    ticket->nonce = *nonce;
    ticket->identity = identity;
    HASH_ADD(hh, registry->link_tickets, nonce, sizeof *nonce, ticket);
    bool added = HASH_WAS_ADDED(ticket);
    ticket->waker = added ? waker : NULL;
    lock_release(&registry->lock);
    return added ? 0 : FAIL_MEMORY(error);
}

bool link_ticket_redeem(struct registry *registry, const struct nonce *nonce, struct stream *stream)
{
    struct link_ticket *ticket;
    lock_acquire(&registry->lock);
    HASH_FIND(hh, registry->link_tickets, nonce, sizeof *nonce, ticket);
    bool is_valid = ticket && strcmp(ticket->identity, stream->token->identity) == 0;
    if (is_valid) {
        HASH_DEL(registry->link_tickets, ticket);
        waker_wake(ticket->waker);
        ticket->waker = NULL;
        ticket->stream = stream;
    }
    lock_release(&registry->lock);
    return is_valid;
}

struct stream *link_ticket_take_stream(struct registry *registry, struct link_ticket *ticket)
{
    lock_acquire(&registry->lock);
    struct stream *stream = ticket->stream;
    ticket->stream = NULL;
    lock_release(&registry->lock);
    return stream;
}

void link_ticket_cancel(struct registry *registry, struct link_ticket *ticket)
{
    lock_acquire(&registry->lock);
    if (ticket->waker)
        HASH_DEL(registry->link_tickets, ticket);
    ticket->waker = NULL;
    lock_release(&registry->lock);
}
