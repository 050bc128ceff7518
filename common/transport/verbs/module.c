/* The verbs transport, for InfiniBand, RoCE and iWARP. endpoint.h says how it works. */
#include "common/transport/verbs/endpoint.h"

/* The transport's `probe`: fails if this machine has no RDMA device. */
static int verbs_probe(struct muster_error *error)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (devices)
        ibv_free_device_list(devices);
    return count > 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "no RDMA device was found");
}

/* The one symbol that the module exports. */
__attribute__((visibility("default"))) extern const struct transport muster_transport;

/* The transport's `offer`: makes the aggregator's end of a link, and sets its `transport`. */
static int verbs_offer(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    TRY(verbs_receiver_offer(params, out, error));
    (*out)->transport = &muster_transport;
    return 0;
}

/* The transport's `dial`: makes the worker's end of a link, and sets its `transport`. */
static int verbs_dial(const struct link_params *params, struct link **out,
                      struct muster_error *error)
{
    TRY(verbs_sender_dial(params, out, error));
    (*out)->transport = &muster_transport;
    return 0;
}

const struct transport muster_transport = {
    .name = "verbs",
    .probe = verbs_probe,
    .offer = verbs_offer,
    .dial = verbs_dial,
    .progress = endpoint_progress,
    .send = verbs_sender_send,
    .probe_gpu_ring = verbs_sender_probe_gpu_ring,
    .receive = verbs_receiver_receive,
    .forget = endpoint_forget,
    .close = endpoint_close,
};
