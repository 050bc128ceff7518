/* The verbs transport, for InfiniBand, RoCE and iWARP. endpoint.h says how it works. */
#include "common/transport/verbs/endpoint.h"

/* Fails if this machine has no RDMA device, and so cannot use the verbs transport. */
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

/* Makes the aggregator's end of a verbs data connection, which listens for the worker. */
static int verbs_offer(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    TRY(verbs_receiver_offer(params, out, error));
    (*out)->transport = &muster_transport;
    return 0;
}

/* Makes the worker's end of a verbs data connection, and starts to connect it to the aggregator. */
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
