/* The worker's end of a UCX link. */
#include "common/transport/ucx/context.h"
#include "common/transport/ucx/event_thread.h"
#include "common/transport/ucx/shared_worker.h"
#include "common/transport/ucx/stream.h"

/* A piece that has been handed to UCX. */
struct sent_piece {
    struct operation operation;
    struct piece_header header; /* UCX may read it until the operation is done */
    uint64_t end;
    bool rendezvous;
};

struct sender {
    struct ucx_link ucx;
    size_t window_size;
    uint64_t position;
    /* Numbers of pieces: the next to send, the first not done, and the first not credited. */
    uint64_t next;
    uint64_t completed;
    uint64_t credited;
    struct sent_piece pieces[PIECE_SLOTS];
    uint8_t greeting[MAX_EAGER_BYTES];
};

/* The state of the worker's end of a connection, which embeds this ucx_link. */
static struct sender *sender_of(struct ucx_link *ucx)
{
    return CONTAINER_OF(ucx, struct sender, ucx);
}

/* Accounts for the sends that have completed, in order, so that their part of the worker's ring
 * buffer can be reused. A completed rendezvous also shows that the aggregator has taken every
 * earlier message, and so allows more to be sent. */
static void retire_pieces(struct ucx_link *ucx)
{
    struct sender *sender = sender_of(ucx);
    while (sender->completed < sender->next) {
        const struct sent_piece *piece = &sender->pieces[sender->completed % PIECE_SLOTS];
        if (!piece->operation.done)
            return;
        sender->completed++;
        ucx->link.finished = piece->end;
        if (piece->rendezvous)
            sender->credited = sender->completed;
    }
}

/* Starts to send `size` bytes as the link's next numbered active message: by rendezvous if it is
 * large or flow control is due, and else eagerly. Except in the first message, which only
 * identifies the worker, the bytes must lie in the registered ring buffer. */
static void send_piece(struct sender *sender, const void *bytes, size_t size)
{
    struct ucx_link *ucx = &sender->ucx;
    uint64_t number = sender->next++;
    bool in_ring = number > 0;
    sender->position += in_ring ? size : 0;
    struct sent_piece *piece = &sender->pieces[number % PIECE_SLOTS];
    *piece = (struct sent_piece){
        .header = {ucx->ticket, number},
        .end = sender->position,
        .rendezvous = in_ring && (size > MAX_EAGER_BYTES || number % CHECKPOINT_EVERY == 0),
    };
    ucp_request_param_t parameters = operation_begin(&piece->operation, ucx);
    parameters.cb.send = operation_completed;
    parameters.flags = piece->rendezvous ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER;
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    if (!in_ring)
        parameters.op_attr_mask &= ~(uint32_t)UCP_OP_ATTR_FIELD_MEMH;
    operation_started(&piece->operation,
                      ucp_am_send_nbx(ucx->endpoint, ACTIVE_MESSAGE_ID, &piece->header,
                                      sizeof piece->header, bytes, size, &parameters));
}

/* Decodes and checks the UCX port and buffer size that the aggregator sent, into `offer`. Also
 * fails if the link would go over TCP and the worker does not allow that. */
static int read_offer(const struct link_params *params, struct ucx_offer *offer,
                      struct muster_error *error)
{
    if (params->offer_size < sizeof *offer)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed offer");
    memcpy(offer, params->offer, sizeof *offer);
    if (offer->window_size < MIN_WINDOW_BYTES ||
        offer->window_size != floor_power_of_two(offer->window_size))
        return FAIL(error, MUSTER_E_PROTOCOL, "the aggregator offered a malformed window");
    if (offer->fabric && params->offer_size == sizeof *offer)
        return FAIL(error, MUSTER_E_PROTOCOL, "the aggregator offered no address");
    if (!offer->fabric && !params->ucx_over_tcp)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "the aggregator has no RDMA port for it");
    return 0;
}

/* Chooses devices of the kind that the aggregator has offered. */
static int choose_devices(const struct link_params *params, const struct ucx_offer *offer,
                          struct ucx_devices *out, struct muster_error *error)
{
    struct muster_error cause;
    if (!offer->fabric) {
        TRY(ucx_devices_choose_tcp(params->control, out, error));
        out->large_segments = offer->large_segments && context_may_enlarge_segments();
    } else if (ucx_devices_choose_rdma(params->control, params->rdma, out, &cause) != 0) {
        return FAIL(error, cause.code,
                    "the aggregator offers it only over RDMA, and here %s; unset MUSTER_TRANSPORT",
                    cause.message);
    }
    return 0;
}

/* Starts to connect to the aggregator's UCX listener at `port`, on the host that the socket
 * `control` is connected to. */
static int connect_to_listener(struct ucx_link *ucx, int control, uint16_t port,
                               struct muster_error *error)
{
    struct address aggregator;
    TRY(socket_address(control, true, &aggregator, error));
    address_set_port(&aggregator, port);
    lock_ucx_descriptors();
    ucx_link_connect(
        ucx, (ucp_ep_params_t){
                 .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                 .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID,
                 .sockaddr = {(struct sockaddr *)&aggregator.storage, aggregator.size},
             });
    unlock_ucx_descriptors();
    return 0;
}

/* Registers the worker's ring buffer with UCX, connects to the aggregator as its offer says, and
 * sends a first message, which proves who the worker is. */
static int connect_and_send_greeting(struct sender *sender, const struct link_params *params,
                                     const struct ucx_offer *offer, struct muster_error *error)
{
    struct ucx_link *ucx = &sender->ucx;
    ucx->link.ring_size = params->ring_size;
    TRY(ucx_link_register(ucx, params->ring, &ucx->link.ring_size,
                          params->ring_may_shrink ? MIN_RING_BYTES : params->ring_size,
                          UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ, error));
    size_t greeting_size = 1;
    if (offer->fabric) {
        TRY(shared_worker_address(ucx, sender->greeting, sizeof sender->greeting, &greeting_size,
                                  error));
        const void *address = (const uint8_t *)params->offer + sizeof *offer;
        ucx_link_connect(ucx, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                                .address = address});
    } else {
        TRY(connect_to_listener(ucx, params->control, offer->port, error));
    }
    TRY(error_copy(error, &ucx->failure));
    send_piece(sender, sender->greeting, greeting_size);
    return 0;
}

int ucx_sender_dial(const struct link_params *params, struct link **out, struct muster_error *error)
{
    static const struct ucx_link_role role = {.process_pieces = retire_pieces};
    struct ucx_offer offer;
    struct ucx_devices devices;
    struct ucx_link *ucx;
    TRY(read_offer(params, &offer, error));
    TRY(choose_devices(params, &offer, &devices, error));
    TRY(shared_worker_new_link(sizeof(struct sender), &role, params, &devices, &ucx, error));
    struct sender *sender = sender_of(ucx);
    sender->window_size = offer.window_size;
    sender->position = params->position;

    int status = connect_and_send_greeting(sender, params, &offer, error);
    if (status == 0)
        *out = &ucx->link;
    else
        shared_worker_close_link(&ucx->link);
    return status;
}

/* A piece does not wrap round the window, and takes at most a quarter of it, so that the aggregator
 * can empty one part while the next arrives. */
int ucx_sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                    struct muster_error *error)
{
    (void)count;
    struct sender *sender = sender_of(ucx_link_of(link));
    *taken = 0;
    if (sender->next - sender->credited == PIECE_SLOTS)
        return 0;
    size_t before_wrap = sender->window_size - (sender->position & (sender->window_size - 1));
    *taken = MIN(segments->size, MIN(before_wrap, sender->window_size / 4));
    send_piece(sender, segments->data, *taken);
    return error_copy(error, &sender->ucx.failure);
}
