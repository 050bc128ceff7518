#include "common/transport/verbs/cm.h"

#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RESOLVE_TIMEOUT_MS = 2000, ROUTE_TRIES = 4, MAX_PRIVATE_DATA = UINT8_MAX };

struct cm {
    struct rdma_settings settings;
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener; /* on the aggregator, until the worker connects */
    struct rdma_cm_id *id;
    uint16_t port; /* the listener's; 0 on the worker */
    int route_tries;
};

bool cm_is_wanted(const struct link_params *params)
{
    return !params->port || params->port->uses_rdma_cm;
}

int cm_open(struct endpoint *endpoint, const struct rdma_settings *settings,
            struct muster_error *error)
{
    struct cm *cm = endpoint->cm = calloc(1, sizeof *cm);
    if (!cm)
        return FAIL_MEMORY(error);
    cm->settings = *settings;
    cm->events = rdma_create_event_channel();
    if (!cm->events)
        return FAIL_ERRNO(error,
                          "cannot open rdma_cm (are librdmacm and the rdma_ucm module there?)");
    return endpoint_watch_descriptor(endpoint, cm->events->fd, error);
}

/* Makes an id with the traffic class of the settings. The side that connects decides it for both,
 * and the fabric derives the service level from it. */
static int create_id(struct cm *cm, struct rdma_cm_id **out, struct muster_error *error)
{
    if (rdma_create_id(cm->events, out, NULL, RDMA_PS_TCP) != 0)
        return FAIL_ERRNO(error, "rdma_create_id");
    uint8_t traffic_class = (uint8_t)cm->settings.traffic_class.value;
    if (cm->settings.traffic_class.source &&
        rdma_set_option(*out, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                        sizeof traffic_class) != 0)
        return FAIL_ERRNO(error, "rdma_cm refuses the traffic class of %s",
                          cm->settings.traffic_class.source);
    return 0;
}

/* Records the port that the id is bound to. Fails if the settings exclude it. */
static int take_port_of(struct endpoint *endpoint, const struct rdma_cm_id *id,
                        struct muster_error *error)
{
    const struct rdma_settings *settings = &endpoint->cm->settings;
    struct port_identity *port = &endpoint->own.address.port;
    snprintf(port->nic, sizeof port->nic, "%s", ibv_get_device_name(id->verbs->device));
    port->number = id->port_num;
    memcpy(port->gid, id->route.addr.addr.ibaddr.sgid.raw, GID_BYTES);
    endpoint->link.own_port = port_identity_text(port);
    if (!nic_filter_allows(&settings->nics, port->nic, id->port_num))
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "%s excludes this port, which rdma_cm takes for the aggregator's address",
                    settings->nics_source);
    return 0;
}

/* Makes the queue pair of the id, which has its device and route. */
static int make_queue_pair(struct endpoint *endpoint, struct muster_error *error)
{
    struct rdma_cm_id *id = endpoint->cm->id;
    struct ibv_qp_init_attr attributes;
    TRY(take_port_of(endpoint, id, error));
    TRY(endpoint_make_queues(endpoint, id->verbs, &attributes, error));
    /* iWARP has no such option, and needs none. */
    uint8_t timeout = ack_timeout(&endpoint->cm->settings);
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    bool is_made = rdma_create_qp(id, endpoint->queues->domain, &attributes) == 0;
    TRY(endpoint_take_queue_pair(endpoint, is_made ? id->qp : NULL, error));
    return endpoint_post_receives(endpoint, error);
}

static struct rdma_conn_param connection_params(const void *private_data, size_t size)
{
    return (struct rdma_conn_param){.private_data = private_data,
                                    .private_data_len = (uint8_t)size,
                                    .retry_count = RETRIES,
                                    .rnr_retry_count = RETRIES};
}

int cm_listen(struct endpoint *endpoint, int control, struct muster_error *error)
{
    struct cm *cm = endpoint->cm;
    struct address address;
    TRY(socket_address(control, false, &address, error));
    address_set_port(&address, 0);
    TRY(create_id(cm, &cm->listener, error));
    if (rdma_bind_addr(cm->listener, (struct sockaddr *)&address.storage) != 0)
        return FAIL_ERRNO(error, "rdma_cm needs a MUSTER_ADDRESS that is on an RDMA device");
    if (cm->listener->verbs)
        TRY(take_port_of(endpoint, cm->listener, error));
    if (rdma_listen(cm->listener, 1) != 0)
        return FAIL_ERRNO(error, "rdma_listen");
    cm->port = ntohs(rdma_get_src_port(cm->listener));
    endpoint->link.offer = &cm->port;
    endpoint->link.offer_size = CM_OFFER_BYTES;
    return 0;
}

/* Answers a connect request. The first that carries this link's ticket is accepted, and the
 * listener is destroyed. Any other is rejected, which is not a failure. */
static int accept_worker(struct endpoint *endpoint, const struct rdma_cm_event *request,
                         struct muster_error *error)
{
    struct cm *cm = endpoint->cm;
    if (cm->id || !nonce_equal(request->param.conn.private_data, &endpoint->ticket)) {
        rdma_reject(request->id, NULL, 0);
        rdma_destroy_id(request->id);
        return 0;
    }
    cm->id = request->id;
    rdma_destroy_id(cm->listener);
    cm->listener = NULL;
    TRY(make_queue_pair(endpoint, error));
    struct rdma_conn_param parameters = connection_params(NULL, 0);
    return rdma_accept(cm->id, &parameters) ? FAIL_ERRNO(error, "rdma_accept") : 0;
}

int cm_connect(struct endpoint *endpoint, const struct link_params *params,
               struct muster_error *error)
{
    struct cm *cm = endpoint->cm;
    uint16_t port;
    if (params->offer_size != CM_OFFER_BYTES)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed offer");
    memcpy(&port, params->offer, sizeof port);
    struct address aggregator;
    TRY(socket_address(params->control, true, &aggregator, error));
    address_set_port(&aggregator, port);
    TRY(create_id(cm, &cm->id, error));
    if (rdma_resolve_addr(cm->id, NULL, (struct sockaddr *)&aggregator.storage,
                          RESOLVE_TIMEOUT_MS) != 0)
        return FAIL_ERRNO(error, "no RDMA device here reaches the aggregator's address");
    return 0;
}

static int resolve_route(struct cm *cm, struct muster_error *error)
{
    cm->route_tries++;
    return rdma_resolve_route(cm->id, RESOLVE_TIMEOUT_MS) ? FAIL_ERRNO(error, "rdma_resolve_route")
                                                          : 0;
}

/* Asks the aggregator for the connection, with the ticket that proves who the worker is. */
static int request_connection(struct endpoint *endpoint, struct muster_error *error)
{
    TRY(make_queue_pair(endpoint, error));
    struct rdma_conn_param parameters =
        connection_params(&endpoint->ticket, sizeof endpoint->ticket);
    return rdma_connect(endpoint->cm->id, &parameters) ? FAIL_ERRNO(error, "rdma_connect") : 0;
}

/* Takes the next step of connecting, or fails the link. */
static int handle_event(struct endpoint *endpoint, const struct rdma_cm_event *event,
                        struct muster_error *error)
{
    struct cm *cm = endpoint->cm;
    switch (event->event) {
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        return accept_worker(endpoint, event, error);
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return resolve_route(cm, error);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return request_connection(endpoint, error);
    case RDMA_CM_EVENT_ESTABLISHED:
        return cm->port ? 0 : endpoint->role->on_connected(endpoint, error);
    case RDMA_CM_EVENT_ADDR_ERROR:
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "no RDMA device here reaches the aggregator's address; use its address on the "
                    "RDMA network");
    case RDMA_CM_EVENT_ROUTE_ERROR:
        /* The subnet manager is busiest just when a large job starts. */
        if (event->status == -ETIMEDOUT && cm->route_tries < ROUTE_TRIES)
            return resolve_route(cm, error);
        break;
    default:
        break;
    }
    return FAIL(error, MUSTER_E_DISCONNECTED, "rdma_cm reported %s (status %d)",
                rdma_event_str(event->event), event->status);
}

int cm_progress(struct endpoint *endpoint, struct muster_error *error)
{
    struct rdma_cm_event *borrowed;
    while (rdma_get_cm_event(endpoint->cm->events, &borrowed) == 0) {
        /* Acknowledged first, since destroying an id waits for that. */
        struct rdma_cm_event event = *borrowed;
        uint8_t private_data[MAX_PRIVATE_DATA] = {0};
        if (event.param.conn.private_data)
            memcpy(private_data, event.param.conn.private_data, event.param.conn.private_data_len);
        event.param.conn.private_data = private_data;
        rdma_ack_cm_event(borrowed);
        TRY(handle_event(endpoint, &event, error));
    }
    return errno == EAGAIN ? 0 : FAIL_ERRNO(error, "rdma_get_cm_event");
}

void cm_forget(const struct cm *cm)
{
    if (cm->events)
        close(cm->events->fd);
}

void cm_close(struct endpoint *endpoint)
{
    struct cm *cm = endpoint->cm;
    if (cm->id && cm->id->qp) {
        device_watch_stop(&endpoint->watch);
        rdma_disconnect(cm->id);
        rdma_destroy_qp(cm->id);
        endpoint->queues->pair = NULL;
    }
    endpoint_release_queues(endpoint); /* while the id keeps their device open */
    if (cm->id)
        rdma_destroy_id(cm->id);
    if (cm->listener)
        rdma_destroy_id(cm->listener);
    if (cm->events)
        rdma_destroy_event_channel(cm->events);
    free(cm);
    endpoint->cm = NULL;
}
