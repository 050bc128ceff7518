/* The worker's end of a UCX link. */
#include "common/transport/ucx/context.h"
#include "common/transport/ucx/shared_worker.h"
#include "common/transport/ucx/stream.h"

struct outgoing {
    struct operation operation;
    struct piece_header header; /* UCX may read it until the operation is done */
    uint64_t end;
    bool rendezvous;
};

struct sender {
    struct spoke spoke;
    size_t window_size;
    uint64_t position;
    /* Numbers of pieces: the next to send, the first not done, and the first not credited. */
    uint64_t next;
    uint64_t completed;
    uint64_t credited;
    struct outgoing pieces[PIECE_SLOTS];
};

static struct sender *sender_of(struct spoke *spoke)
{
    return CONTAINER_OF(spoke, struct sender, spoke);
}

static void retire_pieces(struct spoke *spoke)
{
    struct sender *sender = sender_of(spoke);
    while (sender->completed < sender->next) {
        const struct outgoing *piece = &sender->pieces[sender->completed % PIECE_SLOTS];
        if (!piece->operation.done)
            return;
        sender->completed++;
        spoke->link.finished = piece->end;
        if (piece->rendezvous)
            sender->credited = sender->completed;
    }
}

static void send_piece(struct sender *sender, const void *bytes, size_t size)
{
    struct spoke *spoke = &sender->spoke;
    uint64_t number = sender->next++;
    bool in_ring = number > 0;
    sender->position += in_ring ? size : 0;
    struct outgoing *piece = &sender->pieces[number % PIECE_SLOTS];
    *piece = (struct outgoing){
        .header = {spoke->ticket, number},
        .end = sender->position,
        .rendezvous = in_ring && (size > MAX_EAGER_BYTES || number % CHECKPOINT_EVERY == 0),
    };
    ucp_request_param_t parameters = operation_begin(&piece->operation, spoke);
    parameters.cb.send = operation_completed;
    parameters.flags = piece->rendezvous ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER;
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    if (!in_ring)
        parameters.op_attr_mask &= ~(uint32_t)UCP_OP_ATTR_FIELD_MEMH;
    operation_started(&piece->operation,
                      ucp_am_send_nbx(spoke->endpoint, ACTIVE_MESSAGE_ID, &piece->header,
                                      sizeof piece->header, bytes, size, &parameters));
}

static int read_offer(const struct link_terms *terms, struct ucx_offer *offer,
                      struct muster_error *error)
{
    if (terms->offer_size < sizeof *offer)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed offer");
    memcpy(offer, terms->offer, sizeof *offer);
    if (offer->window_size < MIN_WINDOW_BYTES ||
        offer->window_size != floor_power_of_two(offer->window_size))
        return FAIL(error, MUSTER_E_PROTOCOL, "the aggregator offered a malformed window");
    if (terms->has_fallback && !offer->fabric)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "on the aggregator, it offers no more than TCP");
    return 0;
}

static int greet(struct sender *sender, const struct link_terms *terms, uint16_t port,
                 struct muster_error *error)
{
    struct spoke *spoke = &sender->spoke;
    spoke->link.ring_size = terms->ring_size;
    TRY(spoke_register(spoke, terms->ring, &spoke->link.ring_size,
                       terms->ring_may_shrink ? MIN_RING_BYTES : terms->ring_size,
                       UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ, error));
    struct address aggregator;
    TRY(socket_address(terms->control, true, &aggregator, error));
    address_set_port(&aggregator, port);
    spoke_connect(
        spoke, (ucp_ep_params_t){
                   .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                   .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID,
                   .sockaddr = {(struct sockaddr *)&aggregator.storage, aggregator.size},
               });
    TRY(error_copy(error, &spoke->failure));
    send_piece(sender, "", 1);
    return 0;
}

int sender_dial(const struct link_terms *terms, struct link **out, struct muster_error *error)
{
    static const struct spoke_role role = {.process_pieces = retire_pieces};
    struct ucx_offer offer;
    struct ucx_devices devices;
    struct spoke *spoke;
    TRY(read_offer(terms, &offer, error));
    TRY(ucx_devices_choose(terms->control, &devices, error));
    devices.large_segments = offer.large_segments && context_may_enlarge_segments();
    TRY(hub_new_link(sizeof(struct sender), &role, terms, &devices, &spoke, error));
    struct sender *sender = sender_of(spoke);
    sender->window_size = offer.window_size;
    sender->position = terms->position;

    int status = greet(sender, terms, offer.port, error);
    if (status == 0)
        *out = &spoke->link;
    else
        hub_close_link(&spoke->link);
    return status;
}

/* A piece does not wrap round the window, and takes at most a quarter of it, so that the aggregator
 * can empty one part while the next arrives. */
int sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                struct muster_error *error)
{
    (void)count;
    struct sender *sender = sender_of(spoke_of(link));
    *taken = 0;
    if (sender->next - sender->credited == PIECE_SLOTS)
        return 0;
    size_t before_wrap = sender->window_size - (sender->position & (sender->window_size - 1));
    *taken = MIN(segments->size, MIN(before_wrap, sender->window_size / 4));
    send_piece(sender, segments->data, *taken);
    return error_copy(error, &sender->spoke.failure);
}
