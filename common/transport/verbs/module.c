/* The verbs transport, for InfiniBand, RoCE and iWARP. endpoint.h says how it works. */
#include "common/transport/verbs/endpoint.h"

static int verbs_probe(struct muster_error *error)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (devices)
        ibv_free_device_list(devices);
    return count > 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "no RDMA device was found");
}

__attribute__((visibility("default"))) const struct transport muster_transport = {
    .name = "verbs",
    .probe = verbs_probe,
    .offer = receiver_offer,
    .dial = sender_dial,
    .progress = endpoint_progress,
    .send = sender_send,
    .try_device = sender_try_device,
    .receive = receiver_receive,
    .forget = endpoint_forget,
    .close = endpoint_close,
};
