/* The verbs transport, for InfiniBand, RoCE and iWARP. endpoint.h says how it works. Here its parts
 * are joined, and each failure is given the names of its ports. */
#include <stdlib.h>
#include <unistd.h>

#include "common/transport/link_ports.h"
#include "common/transport/verbs/cm.h"
#include "common/transport/verbs/receiver.h"
#include "common/transport/verbs/sender.h"

/* The one symbol that the module exports. */
__attribute__((visibility("default"))) extern const struct transport muster_transport;

/* Fails if this machine has no RDMA device, and so cannot use the verbs transport. */
static int verbs_probe(struct muster_error *error)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (devices)
        ibv_free_device_list(devices);
    return count > 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "no RDMA device was found");
}

/* Returns `status`. If it is a failure, puts the link's ports before the message. */
static int name_ports(const struct link *link, int status, struct muster_error *error)
{
    const struct link_port *own = &link->own_port, *peer = &link->peer_port;
    if (status != 0 && peer->nic[0])
        error_prefix(error, "%s:%d to %s:%d at %s: ", own->nic, own->number, peer->nic,
                     peer->number, peer->gid);
    else if (status != 0 && own->nic[0])
        error_prefix(error, "%s:%d: ", own->nic, own->number);
    return status;
}

static void verbs_close(struct link *link)
{
    struct endpoint *endpoint = endpoint_of(link);
    if (endpoint->cm)
        cm_close(endpoint);
    else
        endpoint_release_queues(endpoint);
    close(link->fd);
    free(endpoint);
}

/* Gives out a new link, or closes it if making it has failed with `status`. It may then be NULL. */
static int finish_link(struct link *link, int status, struct link **out, struct muster_error *error)
{
    if (link && status == 0) {
        link->transport = &muster_transport;
        *out = link;
    } else if (link) {
        name_ports(link, status, error);
        verbs_close(link);
    }
    return status;
}

static int verbs_offer(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    struct link *link = NULL;
    int status = verbs_receiver_offer(params, &link, error);
    return finish_link(link, status, out, error);
}

static int verbs_prepare(const struct link_params *params, struct link **out,
                         struct muster_error *error)
{
    struct link *link = NULL;
    int status = verbs_sender_prepare(params, &link, error);
    return finish_link(link, status, out, error);
}

static int verbs_connect(struct link *link, const struct link_params *params,
                         struct muster_error *error)
{
    return name_ports(link, verbs_sender_connect(link, params, error), error);
}

static int verbs_progress(struct link *link, struct muster_error *error)
{
    struct endpoint *endpoint = endpoint_of(link);
    int status = endpoint->cm ? cm_progress(endpoint, error) : 0;
    return name_ports(link, status ? status : endpoint_progress(endpoint, error), error);
}

static int verbs_send(struct link *link, const struct segment *segments, size_t count,
                      size_t *taken, struct muster_error *error)
{
    return name_ports(link, verbs_sender_send(link, segments, count, taken, error), error);
}

static int verbs_receive(struct link *link, void *bytes, size_t size, size_t *count,
                         struct muster_error *error)
{
    return name_ports(link, verbs_receiver_receive(link, bytes, size, count, error), error);
}

static void verbs_forget(struct link *link)
{
    struct endpoint *endpoint = endpoint_of(link);
    if (endpoint->cm)
        cm_forget(endpoint->cm);
    endpoint_forget(endpoint);
}

const struct transport muster_transport = {
    .name = "verbs",
    .probe = verbs_probe,
    .offer = verbs_offer,
    .list_ports = ports_for_link,
    .prepare = verbs_prepare,
    .connect = verbs_connect,
    .progress = verbs_progress,
    .send = verbs_send,
    .probe_gpu_ring = verbs_sender_probe_gpu_ring,
    .receive = verbs_receive,
    .forget = verbs_forget,
    .close = verbs_close,
};
