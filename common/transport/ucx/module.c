/* The UCX transport, for fabrics that plain verbs cannot reach. stream.h says how it works. */
#include "common/transport/ucx/shared_worker.h"
#include "common/transport/ucx/stream.h"

/* The one symbol that the module exports. */
__attribute__((visibility("default"))) extern const struct transport muster_transport;

/* Makes the aggregator's end of a UCX data connection, which waits for the worker to connect. */
static int ucx_offer(const struct link_params *params, struct link **out,
                     struct muster_error *error)
{
    TRY(ucx_receiver_offer(params, out, error));
    (*out)->transport = &muster_transport;
    return 0;
}

/* Makes the worker's end of a UCX data connection, and starts to connect it to the aggregator. */
static int ucx_dial(const struct link_params *params, struct link **out, struct muster_error *error)
{
    TRY(ucx_sender_dial(params, out, error));
    (*out)->transport = &muster_transport;
    return 0;
}

const struct transport muster_transport = {
    .name = "ucx",
    .probe = shared_worker_probe,
    .offer = ucx_offer,
    .dial = ucx_dial,
    .progress = shared_worker_progress_link,
    .send = ucx_sender_send,
    .receive = ucx_receiver_receive,
    .forget = shared_worker_forget_link,
    .close = shared_worker_close_link,
};
