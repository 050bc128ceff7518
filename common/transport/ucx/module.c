/* The UCX transport, for fabrics that plain verbs cannot reach. hub.h says how it works. */
#include "common/transport/ucx/shared_worker.h"

__attribute__((visibility("default"))) const struct transport muster_transport = {
    .name = "ucx",
    .probe = hub_probe,
    .offer = receiver_offer,
    .dial = sender_dial,
    .progress = spoke_progress,
    .send = sender_send,
    .receive = receiver_receive,
    .forget = hub_forget,
    .close = spoke_close,
};
