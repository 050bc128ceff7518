/* The aggregator's end of a UCX link. It decides when each piece is fetched into the window. */
#include <assert.h>

#include "common/transport/nic_memory.h"
#include "common/transport/ucx/context.h"
#include "common/transport/ucx/shared_worker.h"
#include "common/transport/ucx/stream.h"

/* Enough to keep a fast link busy, and little enough to stay in the cache. */
#define MAX_UCX_WINDOW_BYTES (2 * MIB)

/* A piece that waits to be put in the window: whole if it is small, else only announced. */
struct held_piece {
    void *data;
    size_t size;
    bool rendezvous;
};

/* A piece on its way into the window. It is kept apart from struct held_piece, since a sender may
 * reuse a piece's slot before that piece has arrived. */
struct piece_fetch {
    struct operation operation;
    uint64_t end;
};

struct receiver {
    struct ucx_link ucx;
    size_t window_size; /* the part of the window that could be registered */
    /* Numbers of pieces: the first whose fetch has not begun, and the first that has not
     * arrived. */
    uint64_t fetched;
    uint64_t arrived;
    /* Stream positions: where those two pieces begin, and how far the window has been read. */
    uint64_t reserved;
    uint64_t committed;
    uint64_t consumed;
    struct held_piece held[PIECE_SLOTS];
    struct piece_fetch fetches[PIECE_SLOTS];
    struct ucx_offer offer;
    uint8_t address[]; /* over RDMA, the rest of the offer: up to MAX_EAGER_BYTES */
};

static_assert(offsetof(struct receiver, address) ==
                  offsetof(struct receiver, offer) + sizeof(struct ucx_offer),
              "the offer is sent as one run of bytes");

/* The state of the aggregator's end of a connection, which embeds this ucx_link. */
static struct receiver *receiver_of(struct ucx_link *ucx)
{
    return CONTAINER_OF(ucx, struct receiver, ucx);
}

/* Keeps the data of active message `number` from the worker until the receive buffer has room for
 * it, and returns true. `attributes` are UCX's recv_attr. Fails the link, and returns false, if the
 * message is too large, or the worker has sent more than flow control allows. */
static bool hold_piece(struct ucx_link *ucx, uint64_t number, void *data, size_t size,
                       uint64_t attributes)
{
    struct receiver *receiver = receiver_of(ucx);
    struct held_piece *held = &receiver->held[number % PIECE_SLOTS];
    bool rendezvous = attributes & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool can_be_kept = rendezvous || attributes & UCP_AM_RECV_ATTR_FLAG_DATA;
    size_t largest = rendezvous ? receiver->window_size / 4 : MAX_EAGER_BYTES;
    if (number == 0 && rendezvous)
        largest = 0;
    if (!can_be_kept || size == 0 || size > largest || number - receiver->fetched >= PIECE_SLOTS ||
        held->data) {
        ucx_link_fail(ucx, MUSTER_E_PROTOCOL, "a piece exceeds the worker's credit");
        return false;
    }
    *held = (struct held_piece){data, size, rendezvous};
    return true;
}

/* Marks the link as established on the worker's first message, whose header has proved who the
 * worker is, and releases that message. Over RDMA, UCX has made an endpoint by itself. Connecting
 * to the address in the message takes that one over, so that it can be watched and closed. */
static void accept_greeting(struct receiver *receiver, struct held_piece *greeting)
{
    struct ucx_link *ucx = &receiver->ucx;
    if (receiver->offer.fabric)
        ucx_link_connect(ucx, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                                .address = greeting->data});
    ucp_am_data_release(ucx->worker->handle, greeting->data);
    greeting->data = NULL;
    receiver->fetched = receiver->arrived = 1;
    ucx->link.established = true;
}

/* UCX's callback for a finished rendezvous receive: marks `operation` as done, or on an error fails
 * its link. */
static void on_piece_fetched(void *request, ucs_status_t status, size_t size, void *operation)
{
    (void)size;
    operation_completed(request, status, operation);
}

/* Moves the data of the next held active message into the circular receive buffer: an eager one by
 * a copy, and a rendezvous by starting a UCX receive. Fails the link if it would wrap round. */
static void fetch_piece(struct receiver *receiver, struct held_piece *held)
{
    struct ucx_link *ucx = &receiver->ucx;
    size_t at = receiver->reserved & (receiver->window_size - 1);
    if (held->size > receiver->window_size - at) {
        ucx_link_fail(ucx, MUSTER_E_PROTOCOL, "a piece runs past the end of the window");
        return;
    }
    struct held_piece piece = *held;
    held->data = NULL;
    struct piece_fetch *fetch = &receiver->fetches[receiver->fetched++ % PIECE_SLOTS];
    fetch->end = receiver->reserved += piece.size;
    if (!piece.rendezvous) { /* ucp_am_recv_data_nbx takes these too, but UCX 1.13 leaks them */
        memcpy(ucx->window + at, piece.data, piece.size);
        ucp_am_data_release(ucx->worker->handle, piece.data);
        fetch->operation.done = true;
        ucx_link_wake(ucx);
        return;
    }
    ucp_request_param_t parameters = operation_begin(&fetch->operation, ucx);
    parameters.cb.recv_am = on_piece_fetched;
    operation_started(&fetch->operation,
                      ucp_am_recv_data_nbx(ucx->worker->handle, piece.data, ucx->window + at,
                                           piece.size, &parameters));
}

/* Advances the readable end of the receive buffer past each message whose data has fully arrived
 * there, in order, stopping at the first that has not. */
static void commit_arrived_pieces(struct receiver *receiver)
{
    for (; receiver->arrived < receiver->fetched; receiver->arrived++) {
        const struct piece_fetch *fetch = &receiver->fetches[receiver->arrived % PIECE_SLOTS];
        if (!fetch->operation.done)
            return;
        receiver->committed = fetch->end;
    }
}

/* Moves the active messages that the link holds into its receive buffer, in order, while there is
 * room, and makes readable those that have fully arrived. The worker's first message only
 * establishes the link. */
static void fetch_pieces_that_fit(struct ucx_link *ucx)
{
    struct receiver *receiver = receiver_of(ucx);
    for (;;) {
        commit_arrived_pieces(receiver);
        struct held_piece *held = &receiver->held[receiver->fetched % PIECE_SLOTS];
        size_t room = receiver->window_size - (receiver->reserved - receiver->consumed);
        if (ucx->failure.code || !held->data || held->size > room ||
            receiver->fetched - receiver->arrived == PIECE_SLOTS)
            return;
        if (receiver->fetched == 0)
            accept_greeting(receiver, held);
        else
            fetch_piece(receiver, held);
    }
}

/* Gives back to UCX the active messages that a closing link still holds, and never moved into its
 * receive buffer. */
static void release_pieces(struct ucx_link *ucx)
{
    struct receiver *receiver = receiver_of(ucx);
    for (size_t i = 0; i < PIECE_SLOTS; i++)
        if (receiver->held[i].data)
            ucp_am_data_release(ucx->worker->handle, receiver->held[i].data);
}

/* Allocates `size` bytes as the link's receive buffer, and registers as much of it with UCX as can
 * be pinned. */
static int map_window(struct receiver *receiver, size_t size, struct muster_error *error)
{
    struct ucx_link *ucx = &receiver->ucx;
    void *window = map_for_nic(size);
    if (!window)
        return FAIL_MEMORY(error);
    ucx->window = window;
    ucx->window_size = receiver->window_size = size;
    return ucx_link_register(ucx, window, &receiver->window_size, MIN_WINDOW_BYTES,
                             UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                                 UCP_MEM_MAP_PROT_REMOTE_WRITE,
                             error);
}

/* Chooses the devices of a link: for TCP if this aggregator runs UCX that way, else RDMA ports. */
static int choose_devices(const struct link_params *params, struct ucx_devices *out,
                          struct muster_error *error)
{
    struct muster_error cause;
    if (params->ucx_over_tcp) {
        TRY(ucx_devices_choose_tcp(params->control, out, error));
        out->large_segments = context_may_enlarge_segments();
    } else if (ucx_devices_choose_rdma(params->control, params->rdma, out, &cause) != 0) {
        return FAIL(error, cause.code,
                    "%s; unset MUSTER_TRANSPORT, or use the address on the RDMA network",
                    cause.message);
    }
    return 0;
}

int ucx_receiver_offer(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    static const struct ucx_link_role role = {hold_piece, fetch_pieces_that_fit, release_pieces};
    struct ucx_devices devices;
    struct ucx_link *ucx;
    TRY(choose_devices(params, &devices, error));
    size_t address_room = devices.fabric ? MAX_EAGER_BYTES : 0, address_size = 0;
    TRY(shared_worker_new_link(sizeof(struct receiver) + address_room, &role, params, &devices,
                               &ucx, error));
    struct receiver *receiver = receiver_of(ucx);
    receiver->reserved = receiver->committed = receiver->consumed = params->position;

    int status = map_window(receiver, MIN(params->window_size, MAX_UCX_WINDOW_BYTES), error);
    if (status == 0 && devices.fabric)
        status = shared_worker_address(ucx, receiver->address, address_room, &address_size, error);
    if (status != 0) {
        shared_worker_close_link(&ucx->link);
        return status;
    }
    receiver->offer = (struct ucx_offer){(uint32_t)receiver->window_size, shared_worker_port(ucx),
                                         devices.fabric, devices.large_segments};
    ucx->link.offer = &receiver->offer;
    ucx->link.offer_size = sizeof receiver->offer + address_size;
    ucx->link.pinned_size = devices.fabric ? receiver->window_size : 0;
    ucx->link.extra_descriptors = devices.fabric ? 0 : 2; /* UCX's sockets */
    *out = &ucx->link;
    return 0;
}

int ucx_receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                         struct muster_error *error)
{
    struct ucx_link *ucx = ucx_link_of(link);
    struct receiver *receiver = receiver_of(ucx);
    *count = MIN(size, receiver->committed - receiver->consumed);
    circular_read(bytes, ucx->window, receiver->window_size, receiver->consumed, *count);
    receiver->consumed += *count;
    fetch_pieces_that_fit(ucx);
    return error_copy(error, &ucx->failure);
}
