#include "server/connection/downlink.h"

#include "common/transport/port_cache.h"
#include "server/connection/ingest.h"
#include "server/connection/link_stats.h"
#include "server/job/job_lock.h"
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
    connection->link_offered = connection->link_confirmed = false;
    connection->frame_received = 0; /* the next link begins the frame again */
}

/* Closes the data link on which the worker's rows arrive, and tells the worker the cause, so that
 * it asks for another link. */
static void drop_link(struct connection *connection, const struct muster_error *cause)
{
    downlink_close(connection);
    send_link_message(connection, MESSAGE_UNLINKED,
                      (struct link_message){.text = cause->message, .code = cause->code});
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

/* Finds the transport of that name. Fails unless it is on offer, and this host can use it. */
static int find_offered_transport(const struct aggregator *aggregator, const char *name,
                                  const struct transport **out, struct muster_error *error)
{
    if (transport_bit(name) & aggregator->transports.withheld)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "it is not on offer");
    return aggregator->find_transport(name, out, error);
}

/* Lists the RDMA ports that the transport can use for this connection. Fails if there are none. */
static int list_ports(const struct connection *connection, const struct transport *transport,
                      struct rdma_port ports[static MAX_RDMA_PORTS], size_t *count,
                      struct muster_error *error)
{
    if (!transport->list_ports)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "%s has no ports", transport->name);
    const struct aggregator *aggregator = connection->aggregator;
    return port_cache_list(aggregator->port_cache, transport, aggregator->rdma,
                           channel_descriptor(&connection->channel), ports, count, error);
}

int downlink_on_ports_request(struct connection *connection, struct message *message,
                              struct muster_error *error)
{
    TRY(message_check(message, error));
    link_stats_count_error(connection);
    struct rdma_port ports[MAX_RDMA_PORTS];
    struct port_list list = {0};
    struct muster_error problem;
    const struct transport *verbs;
    if (find_offered_transport(connection->aggregator, "verbs", &verbs, &problem) != 0 ||
        list_ports(connection, verbs, ports, &list.count, &problem) != 0)
        list = (struct port_list){problem.message};
    for (size_t i = 0; i < list.count; i++) {
        const struct rdma_port *port = &ports[i];
        list.ports[i] = (struct listed_port){port->nic, port->number, port->kind, port->rate_gbps,
                                             port->uses_rdma_cm};
        memcpy(list.ports[i].gid, port->gid, sizeof port->gid);
    }
    struct codec body = channel_begin(&connection->channel, MESSAGE_REPLY, message->request);
    port_list_codec(&body, &list);
    channel_end(&connection->channel);
    return 0;
}

/* Finds the port that the worker's request names. Fails unless that is one of the usable ones. */
static int find_wanted_port(const struct connection *connection, const struct transport *transport,
                            const struct link_message *request, struct rdma_port *out,
                            struct muster_error *error)
{
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count;
    if (list_ports(connection, transport, ports, &count, error) != 0)
        return error->code = MUSTER_E_DISCONNECTED; /* which has the worker list them again */
    for (size_t i = 0; i < count; i++) {
        *out = ports[i];
        if (out->number == request->port && strcmp(out->nic, request->nic) == 0)
            return 0;
    }
    return FAIL(error, MUSTER_E_DISCONNECTED, "%.*s:%d is down, or is not one of its RDMA ports",
                NIC_NAME_BYTES, request->nic, request->port);
}

/* Sends the worker what it needs to connect to the link, once the transport has that ready. */
static void send_offer_if_ready(struct connection *connection)
{
    const struct link *link = connection->link;
    if (connection->link_offered || link->offer_pending)
        return;
    connection->link_offered = true;
    send_link_message(connection, MESSAGE_OFFER,
                      (struct link_message){.position = connection->session->stored,
                                            .ticket = connection->offered_ticket,
                                            .offer_size = link->offer_size,
                                            .offer = link->offer});
}

/* Makes the aggregator's end of the data link that the worker has asked for, and offers it. */
static int offer_link(struct connection *connection, const struct link_message *request,
                      struct muster_error *error)
{
    struct aggregator *aggregator = connection->aggregator;
    const struct transport *transport;
    TRY(find_offered_transport(aggregator, request->text, &transport, error));
    struct rdma_port port;
    if (request->nic[0])
        TRY(find_wanted_port(connection, transport, request, &port, error));
    struct link_params params = {
        .control = channel_descriptor(&connection->channel),
        .position = connection->session->stored,
        .window_size = choose_window_size(aggregator, connection->session->launch->world_size),
        .ucx_over_tcp = aggregator->transports.ucx_over_tcp,
        .rdma = aggregator->rdma,
        .port = request->nic[0] ? &port : NULL,
        .request = request->offer,
        .request_size = request->offer_size,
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
    connection->offered_ticket = params.ticket;
    send_offer_if_ready(connection);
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
    if (request.code)
        link_stats_error(connection);
    link_stats_count_error(connection);
    downlink_close(connection);
    connection->link_attempt = request.attempt;
    struct muster_error refusal;
    if (offer_link(connection, &request, &refusal) != 0)
        drop_link(connection, &refusal);
    return 0;
}

int downlink_on_failover(struct connection *connection, struct message *message,
                         struct muster_error *error)
{
    const char *text = NULL;
    codec_text(&message->body, &text);
    TRY(message_check(message, error));
    if (!connection->may_report_failover)
        return 0;
    connection->may_report_failover = false;
    struct muster_error event; /* whose message is escaped, and bounded */
    error_set(&event, 0, "failed over %s", text);
    link_stats_failover(connection);
    job_lock(connection->session->job);
    session_log(connection->session, LOG_WARNING, "failover", event.message);
    job_unlock(connection->session->job);
    return 0;
}

/* Marks the data link as up, tells the worker so, and notes the link's transport for admins. Takes
 * the job's lock. */
static void confirm_link(struct connection *connection)
{
    connection->link_confirmed = connection->may_report_failover = true;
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
    send_offer_if_ready(connection);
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
