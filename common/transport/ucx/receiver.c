/* The aggregator's end of a UCX link. It decides where each piece lands, and when. */
#include "common/transport/nic_memory.h"
#include "common/transport/ucx/context.h"
#include "common/transport/ucx/shared_worker.h"
#include "common/transport/ucx/stream.h"

/* Enough to keep a fast link busy, and little enough to stay in the cache. */
#define MAX_UCX_WINDOW_BYTES (2 * MIB)

/* A piece that has been announced, or has come whole if it is small. */
struct held {
    void *data;
    size_t size;
    bool rendezvous;
};

/* Kept apart from that, since a sender may learn that a piece is gone before it has landed. */
struct landing {
    struct operation operation;
    uint64_t end;
};

struct receiver {
    struct spoke spoke;
    size_t window_size; /* the part of it that could be registered */
    /* Numbers of pieces: the first that has not been fetched, and the first that has not landed. */
    uint64_t fetched;
    uint64_t landed;
    /* Positions: where those two begin, and how far the window has been emptied. */
    uint64_t reserved;
    uint64_t committed;
    uint64_t consumed;
    struct held held[PIECE_SLOTS];
    struct landing landings[PIECE_SLOTS];
    struct ucx_offer offer;
};

static struct receiver *receiver_of(struct spoke *spoke)
{
    return CONTAINER_OF(spoke, struct receiver, spoke);
}

static bool on_piece(struct spoke *spoke, uint64_t number, void *data, size_t size,
                     uint64_t attributes)
{
    struct receiver *receiver = receiver_of(spoke);
    struct held *held = &receiver->held[number % PIECE_SLOTS];
    bool rendezvous = attributes & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool can_be_kept = rendezvous || attributes & UCP_AM_RECV_ATTR_FLAG_DATA;
    size_t largest = rendezvous ? receiver->window_size / 4 : MAX_EAGER_BYTES;
    if (number == 0)
        largest = rendezvous ? 0 : 1;
    if (!can_be_kept || size == 0 || size > largest || number - receiver->fetched >= PIECE_SLOTS ||
        held->data) {
        spoke_fail(spoke, MUSTER_E_PROTOCOL, "a piece exceeds the worker's credit");
        return false;
    }
    *held = (struct held){data, size, rendezvous};
    return true;
}

static void accept_greeting(struct receiver *receiver, struct held *greeting)
{
    struct spoke *spoke = &receiver->spoke;
    ucp_am_data_release(spoke->worker->handle, greeting->data);
    greeting->data = NULL;
    receiver->fetched = receiver->landed = 1;
    spoke->link.established = true;
}

static void on_landed(void *request, ucs_status_t status, size_t size, void *operation)
{
    (void)size;
    operation_completed(request, status, operation);
}

static void fetch(struct receiver *receiver, struct held *held)
{
    struct spoke *spoke = &receiver->spoke;
    size_t at = receiver->reserved & (receiver->window_size - 1);
    if (held->size > receiver->window_size - at) {
        spoke_fail(spoke, MUSTER_E_PROTOCOL, "a piece runs past the end of the window");
        return;
    }
    struct held piece = *held;
    held->data = NULL;
    struct landing *landing = &receiver->landings[receiver->fetched++ % PIECE_SLOTS];
    landing->end = receiver->reserved += piece.size;
    if (!piece.rendezvous) { /* ucp_am_recv_data_nbx takes these too, but UCX 1.13 leaks them */
        memcpy(spoke->window + at, piece.data, piece.size);
        ucp_am_data_release(spoke->worker->handle, piece.data);
        landing->operation.done = true;
        spoke_wake(spoke);
        return;
    }
    ucp_request_param_t parameters = operation_begin(&landing->operation, spoke);
    parameters.cb.recv_am = on_landed;
    operation_started(&landing->operation,
                      ucp_am_recv_data_nbx(spoke->worker->handle, piece.data, spoke->window + at,
                                           piece.size, &parameters));
}

static void commit_landed(struct receiver *receiver)
{
    for (; receiver->landed < receiver->fetched; receiver->landed++) {
        const struct landing *landing = &receiver->landings[receiver->landed % PIECE_SLOTS];
        if (!landing->operation.done)
            return;
        receiver->committed = landing->end;
    }
}

static void fetch_what_fits(struct spoke *spoke)
{
    struct receiver *receiver = receiver_of(spoke);
    for (;;) {
        commit_landed(receiver);
        struct held *held = &receiver->held[receiver->fetched % PIECE_SLOTS];
        size_t room = receiver->window_size - (receiver->reserved - receiver->consumed);
        if (spoke->failure.code || !held->data || held->size > room ||
            receiver->fetched - receiver->landed == PIECE_SLOTS)
            return;
        if (receiver->fetched == 0)
            accept_greeting(receiver, held);
        else
            fetch(receiver, held);
    }
}

static void release_pieces(struct spoke *spoke)
{
    struct receiver *receiver = receiver_of(spoke);
    for (size_t i = 0; i < PIECE_SLOTS; i++)
        if (receiver->held[i].data)
            ucp_am_data_release(spoke->worker->handle, receiver->held[i].data);
}

static int map_window(struct receiver *receiver, size_t size, struct muster_error *error)
{
    struct spoke *spoke = &receiver->spoke;
    void *window = map_for_nic(size);
    if (!window)
        return FAIL_MEMORY(error);
    spoke->window = window;
    spoke->window_size = receiver->window_size = size;
    return spoke_register(spoke, window, &receiver->window_size, MIN_WINDOW_BYTES,
                          UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                              UCP_MEM_MAP_PROT_REMOTE_WRITE,
                          error);
}

int receiver_offer(const struct link_terms *terms, struct link **out, struct muster_error *error)
{
    static const struct spoke_role role = {on_piece, fetch_what_fits, release_pieces};
    struct ucx_devices devices;
    struct spoke *spoke;
    TRY(ucx_devices_choose(terms->control, &devices, error));
    devices.large_segments = context_may_enlarge_segments();
    TRY(hub_new_link(sizeof(struct receiver), &role, terms, &devices, &spoke, error));
    struct receiver *receiver = receiver_of(spoke);
    receiver->reserved = receiver->committed = receiver->consumed = terms->position;

    int status = map_window(receiver, MIN(terms->window_size, MAX_UCX_WINDOW_BYTES), error);
    if (status != 0) {
        hub_close_link(&spoke->link);
        return status;
    }
    receiver->offer = (struct ucx_offer){(uint32_t)receiver->window_size, hub_port(spoke),
                                         devices.fabric, devices.large_segments};
    spoke->link.offer = &receiver->offer;
    spoke->link.offer_size = sizeof receiver->offer;
    spoke->link.pinned_size = devices.fabric ? receiver->window_size : 0;
    *out = &spoke->link;
    return 0;
}

int receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                     struct muster_error *error)
{
    struct spoke *spoke = spoke_of(link);
    struct receiver *receiver = receiver_of(spoke);
    *count = MIN(size, receiver->committed - receiver->consumed);
    circular_read(bytes, spoke->window, receiver->window_size, receiver->consumed, *count);
    receiver->consumed += *count;
    fetch_what_fits(spoke);
    return error_copy(error, &spoke->failure);
}
