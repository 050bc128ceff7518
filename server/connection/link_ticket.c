#include "server/connection/link_ticket.h"

void link_ticket_issue(struct registry *registry, struct link_ticket *ticket,
                       const struct nonce *nonce, const char *identity, struct waker *waker)
{
    lock_acquire(&registry->lock);
    ticket->nonce = *nonce;
    ticket->identity = identity;
    hash_table_add(&registry->link_tickets, &ticket->in_table, ticket, &ticket->nonce,
                   sizeof ticket->nonce);
    ticket->waker = waker;
    lock_release(&registry->lock);
}

bool link_ticket_redeem(struct registry *registry, const struct nonce *nonce, struct stream *stream)
{
    lock_acquire(&registry->lock);
    struct link_ticket *ticket = hash_table_find(&registry->link_tickets, nonce, sizeof *nonce);
    bool is_valid = ticket && strcmp(ticket->identity, stream->token->identity) == 0;
    if (is_valid) {
        hash_table_remove(&registry->link_tickets, &ticket->in_table);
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
        hash_table_remove(&registry->link_tickets, &ticket->in_table);
    ticket->waker = NULL;
    lock_release(&registry->lock);
}
