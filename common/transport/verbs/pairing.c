#include "common/transport/verbs/pairing.h"

#include <endian.h>
#include <errno.h>
#include <sys/eventfd.h>

#include "common/base/random.h"

/* Reads the port's MTU and LID into `own`. Fails if it has changed since it was chosen. */
static int read_port(struct ibv_context *device, struct local_end *own, struct muster_error *error)
{
    uint8_t number = (uint8_t)own->address.port.number;
    struct ibv_port_attr port;
    errno = ibv_query_port(device, number, &port);
    if (errno)
        return fail_on_device("cannot query the port", error);
    if (port.state != IBV_PORT_ACTIVE)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the port is not active");
    union ibv_gid gid;
    if (ibv_query_gid(device, number, own->gid_index, &gid) != 0 ||
        memcmp(gid.raw, own->address.port.gid, GID_BYTES) != 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the port's GID %d has changed", own->gid_index);
    own->address.mtu = port.active_mtu;
    own->address.lid = port.lid;
    return 0;
}

int pairing_open(struct endpoint *endpoint, const struct rdma_port *port,
                 const struct rdma_settings *settings, struct muster_error *error)
{
    endpoint->own = local_end_of(port, settings);
    struct queue_pair_address *address = &endpoint->own.address;
    endpoint->link.own_port = port_identity_text(&address->port);
    TRY(random_bytes(&address->first_sequence_number, sizeof address->first_sequence_number,
                     error));
    address->first_sequence_number &= MAX_24_BITS;
    endpoint->wake = eventfd(0, EFD_CLOEXEC);
    if (endpoint->wake < 0)
        return FAIL_ERRNO(error, "eventfd");
    TRY(endpoint_watch_descriptor(endpoint, endpoint->wake, error));

    struct ibv_context *device;
    struct ibv_qp_init_attr attributes;
    TRY(device_open(port->nic, &device, error));
    TRY(endpoint_make_queues(endpoint, device, &attributes, error));
    TRY(endpoint_take_queue_pair(endpoint, ibv_create_qp(endpoint->queues->domain, &attributes),
                                 error));
    address->queue_pair = endpoint->queues->pair->qp_num;
    return read_port(device, &endpoint->own, error); /* a later change comes as an event */
}

static bool read_pkey(void *endpoint, uint16_t index, uint16_t *pkey)
{
    const struct endpoint *on = endpoint;
    __be16 key = 0;
    int status = ibv_query_pkey(on->queues->pair->context, (uint8_t)on->own.address.port.number,
                                index, &key);
    *pkey = be16toh(key);
    return status == 0;
}

int pairing_connect(struct endpoint *endpoint, const void *address, size_t size,
                    struct muster_error *error)
{
    struct queue_pair_address peer;
    TRY(address_parse(address, size, &peer, error));
    endpoint->link.peer_port = port_identity_text(&peer.port);
    struct ibv_qp *pair = endpoint->queues->pair;
    follow_partition(&endpoint->own, peer.pkey, read_pkey, endpoint);
    struct ibv_qp_attr attributes;
    TRY(address_attributes(&endpoint->own, &peer, &attributes, error));
    attributes.qp_state = IBV_QPS_INIT;
    errno = ibv_modify_qp(pair, &attributes, ATTRIBUTES_FOR_INIT);
    if (errno)
        return fail_on_device("cannot start the queue pair", error);
    TRY(endpoint_post_receives(endpoint, error));
    TRY(queues_start_connecting(endpoint->queues, &attributes, endpoint->wake, error));
    endpoint->is_connecting = true;
    return 0;
}
