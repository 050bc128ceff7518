/* A connection's link: offered when the worker asks, confirmed once it is up, dropped if it fails.
 */
#include <stdio.h>

#include "server/connection/connection.h"

static void tell(struct connection *connection, uint32_t type, struct link_message message)
{
    message.attempt = connection->link_attempt;
    struct codec body = channel_begin(&connection->channel, type, 0);
    link_message_codec(&body, &message);
    channel_end(&connection->channel);
}

/* With the lock held. */
static void stop_awaiting_join(struct connection *connection)
{
    struct connection **at = &connection->aggregator->awaiting_join;
    while (*at && *at != connection)
        at = &(*at)->next_awaiting_join;
    if (*at)
        *at = connection->next_awaiting_join;
}

static int take_joined_socket(struct connection *connection)
{
    int socket = connection->joined_socket;
    connection->joined_socket = -1;
    return socket;
}

void downlink_close(struct connection *connection)
{
    struct link *link = connection->link;
    if (!link)
        return;
    struct aggregator *aggregator = connection->aggregator;
    pthread_mutex_lock(&aggregator->lock);
    aggregator->pinned_size -= link->pinned_size;
    stop_awaiting_join(connection);
    int unadopted = take_joined_socket(connection);
    pthread_mutex_unlock(&aggregator->lock);
    if (unadopted >= 0)
        aggregator->network->close(aggregator->network, unadopted);

    connection_unwatch(connection);
    link->transport->close(link);
    connection->link = NULL;
    connection->link_confirmed = false;
    connection->frame_received = 0; /* the next link begins the frame again */
}

static void give_up(struct connection *connection, const struct muster_error *error)
{
    downlink_close(connection);
    tell(connection, MESSAGE_UNLINKED, (struct link_message){.text = error->message});
}

/* An even share of the budget, but never so much of what is left that other jobs get none. */
static size_t window_size(struct aggregator *aggregator, uint32_t world_size)
{
    pthread_mutex_lock(&aggregator->lock);
    size_t budget = aggregator->pinned_budget;
    size_t left = budget - MIN(aggregator->pinned_size, budget);
    pthread_mutex_unlock(&aggregator->lock);
    size_t share = MIN(budget / world_size, left / 2);
    return floor_power_of_two(MIN(MAX(share, MIN_WINDOW_BYTES), MAX_WINDOW_BYTES));
}

static int offer(struct connection *connection, const char *name, struct muster_error *error)
{
    struct aggregator *aggregator = connection->aggregator;
    const struct transport *transport;
    TRY(aggregator->find_transport(name, &transport, error));
    struct link_terms terms = {
        .network = aggregator->network,
        .control = connection->channel.socket,
        .position = connection->session->stored,
        .window_size = window_size(aggregator, connection->session->launch->world_size),
    };
    TRY(aggregator->random_bytes(&terms.ticket, sizeof terms.ticket, error));
    TRY(transport->offer(&terms, &connection->link, error));

    const struct link *link = connection->link;
    pthread_mutex_lock(&aggregator->lock);
    aggregator->pinned_size += link->pinned_size;
    if (transport->adopt) {
        connection->ticket = terms.ticket;
        connection->next_awaiting_join = aggregator->awaiting_join;
        aggregator->awaiting_join = connection;
    }
    pthread_mutex_unlock(&aggregator->lock);
    tell(connection, MESSAGE_OFFER,
         (struct link_message){.position = terms.position,
                               .ticket = terms.ticket,
                               .offer_size = link->offer_size,
                               .offer = link->offer});
    return 0;
}

int downlink_on_request(struct connection *connection, struct message *message,
                        struct muster_error *error)
{
    struct link_message request = {0};
    link_message_codec(&message->body, &request);
    TRY(message_check(message, error));
    if (!connection->session->launch)
        return FAIL(error, MUSTER_E_PROTOCOL, "a reader asked for a link");
    downlink_close(connection);
    connection->link_attempt = request.attempt;
    struct muster_error refusal;
    if (offer(connection, request.text, &refusal) != 0)
        give_up(connection, &refusal);
    return 0;
}

int downlink_on_join(struct connection *connection, struct message *message,
                     struct muster_error *error)
{
    struct nonce ticket;
    CODEC_VALUE(&message->body, ticket);
    TRY(message_check(message, error));
    connection_unwatch(connection);
    struct aggregator *aggregator = connection->aggregator;
    pthread_mutex_lock(&aggregator->lock);
    struct connection *owner = aggregator->awaiting_join;
    while (owner && !nonce_equal(&owner->ticket, &ticket))
        owner = owner->next_awaiting_join;
    if (owner) {
        stop_awaiting_join(owner);
        owner->joined_socket = connection->channel.socket;
        connection->channel.socket = -1;
        owner->waker->wake(owner->waker);
    }
    pthread_mutex_unlock(&aggregator->lock);
    /* Nothing was opened that the time of closing could matter to. */
    connection_close(connection, 0);
    return 0;
}

static void note_transport(const struct connection *connection)
{
    pthread_mutex_lock(&connection->aggregator->lock);
    snprintf(connection->session->worker->transport, PATH_NAME_BYTES, "%s",
             connection->link->transport->name);
    pthread_mutex_unlock(&connection->aggregator->lock);
}

static int advance(struct connection *connection, struct muster_error *error)
{
    struct link *link = connection->link;
    if (!link->established) /* it may be about to exchange its descriptor */
        connection_unwatch(connection);
    if (link->transport->adopt && !link->established) {
        pthread_mutex_lock(&connection->aggregator->lock);
        int socket = take_joined_socket(connection);
        pthread_mutex_unlock(&connection->aggregator->lock);
        if (socket >= 0)
            link->transport->adopt(link, socket);
    }
    TRY(link->transport->progress(link, error));
    if (link->established && !connection->link_confirmed) {
        connection->link_confirmed = true;
        note_transport(connection);
        tell(connection, MESSAGE_LINKED, (struct link_message){0});
    }
    return 0;
}

int downlink_step(struct connection *connection, bool *more, struct muster_error *error)
{
    if (!connection->link)
        return 0;
    int status = advance(connection, error);
    bool broken = status != 0;
    if (!broken && connection->link_confirmed)
        status = ingest_frames(connection, more, &broken, error);
    if (!broken)
        return status;
    give_up(connection, error);
    return 0;
}
