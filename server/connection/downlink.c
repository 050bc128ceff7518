#include "server/connection/downlink.h"

#include "server/connection/ingest.h"
#include "server/connection/link_stats.h"
#include "server/job/login.h"

/* Queues a message to the worker about its current attempt to set up a data link. */
static void send_link_message(struct connection *connection, uint32_t type,
                              struct link_message message)
{
    message.attempt = connection->link_attempt;
    struct codec body = channel_begin(&connection->channel, type, 0);
    link_message_codec(&body, &message);
    channel_end(&connection->channel);
}

void downlink_close(struct connection *connection)
{
    struct link *link = connection->link;
    if (!link)
        return;
    struct aggregator *aggregator = connection->aggregator;
    aggregator->pinned_size -= link->pinned_size;
    aggregator->extra_descriptors -= link->extra_descriptors;
    link_ticket_cancel(&aggregator->registry, &connection->ticket);
    stream_close(link_ticket_take_stream(&aggregator->registry, &connection->ticket));

    link_stats_closed(connection);
    connection_unwatch(connection);
    link->transport->close(link);
    connection->link = NULL;
    connection->link_confirmed = false;
    connection->frame_received = 0; /* the next link begins the frame again */
}

/* Closes the data link on which the worker's rows arrive, and tells the worker the cause, so that
 * it asks for another link. */
static void drop_link(struct connection *connection, const struct muster_error *cause)
{
    downlink_close(connection);
    send_link_message(connection, MESSAGE_UNLINKED, (struct link_message){.text = cause->message});
}

/* Returns the size in bytes of a new data link's receive buffer: the budget for pinned memory
 * divided by `world_size`, but at most half of what is still free, so that other jobs get some. It
 * is then clamped to fixed bounds and rounded down to a power of two. */
static size_t choose_window_size(const struct aggregator *aggregator, uint32_t world_size)
{
    size_t budget = aggregator->pinned_budget;
    size_t pinned = aggregator->pinned_size;
    size_t share = MIN(budget / world_size, (budget - MIN(pinned, budget)) / 2);
    return floor_power_of_two(MIN(MAX(share, MIN_WINDOW_BYTES), MAX_WINDOW_BYTES));
}

/* Makes the aggregator's end of a data link on the named transport, and sends the worker what it
 * needs to connect to that end. */
static int offer_link(struct connection *connection, const char *transport_name,
                      struct muster_error *error)
{
    struct aggregator *aggregator = connection->aggregator;
    const struct transport *transport;
    if (transport_bit(transport_name) & aggregator->transports.withheld)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "it is not on offer");
    TRY(aggregator->find_transport(transport_name, &transport, error));
    struct link_params params = {
        .control = channel_descriptor(&connection->channel),
        .position = connection->session->stored,
        .window_size = choose_window_size(aggregator, connection->session->launch->world_size),
        .ucx_over_tcp = aggregator->transports.ucx_over_tcp,
    };
    TRY(aggregator->random_bytes(&params.ticket, sizeof params.ticket, error));
    TRY(transport->offer(&params, &connection->link, error));

    const struct link *link = connection->link;
    aggregator->pinned_size += link->pinned_size;
    aggregator->extra_descriptors += link->extra_descriptors;
    if (link->extra_descriptors) /* the login has made room for the others */
        TRY(aggregator_check_descriptors(aggregator, 0, error));
    if (transport->adopt)
        link_ticket_issue(&aggregator->registry, &connection->ticket, &params.ticket,
                          connection->channel.stream->token->identity, connection->waker);
    send_link_message(connection, MESSAGE_OFFER,
                      (struct link_message){.position = params.position,
                                            .ticket = params.ticket,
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
    if (offer_link(connection, request.text, &refusal) != 0)
        drop_link(connection, &refusal);
    return 0;
}

/* Marks the data link as up, tells the worker so, and notes the link's transport for admins. Takes
 * the job's lock. */
static void confirm_link(struct connection *connection)
{
    connection->link_confirmed = true;
    link_stats_up(connection);
    send_link_message(connection, MESSAGE_LINKED, (struct link_message){0});
}

/* Polls the data link's transport. A link that is still being set up is first given the stream that
 * the worker opened for it, if that has arrived. Tells the worker once a new link is up. Fails if
 * the link is broken. */
static int progress_link(struct connection *connection, struct muster_error *error)
{
    struct link *link = connection->link;
    if (!link->established) /* it may be about to exchange its descriptor */
        connection_unwatch(connection);
    if (link->transport->adopt && !link->established) {
        struct stream *stream =
            link_ticket_take_stream(&connection->aggregator->registry, &connection->ticket);
        if (stream)
            link->transport->adopt(link, stream);
    }
    TRY(link->transport->progress(link, error));
    if (link->established && !connection->link_confirmed)
        confirm_link(connection);
    return 0;
}

int downlink_step(struct connection *connection, int64_t now, bool *more,
                  struct muster_error *error)
{
    if (!connection->link)
        return 0;
    int status = progress_link(connection, error);
    bool broken = status != 0;
    if (!broken && connection->link_confirmed)
        status = ingest_frames(connection, now, more, &broken, error);
    if (!broken)
        return status;
    link_stats_error(connection);
    drop_link(connection, error);
    return 0;
}
