#include "worker/core/uplink.h"

enum { SEGMENTS_PER_SEND = 16 };

/* Changes the uplink's state, and sets the time at which uplink_step must next act on it. */
static void set_uplink_state(struct uplink *uplink, enum uplink_state state, int64_t deadline)
{
    uplink->state = state;
    uplink->deadline = deadline;
    uplink->is_under_review = false;
    stall_watch_stop(&uplink->stall);
}

static int control_descriptor(const struct uplink *uplink)
{
    return channel_descriptor(uplink->channel);
}

/* Frees the part of the ring that the aggregator has stored, and that the transport no longer
 * reads. */
static void free_acknowledged_bytes(struct uplink *uplink)
{
    uint64_t finished = uplink->state == UPLINK_UP ? uplink->link->finished : UINT64_MAX;
    ring_free_to(uplink->ring, MIN(finished, uplink->stored));
}

void uplink_close(struct uplink *uplink)
{
    if (uplink->link)
        uplink->link->transport->close(uplink->link);
    uplink->link = NULL;
    set_uplink_state(uplink, UPLINK_DOWN, 0);
    free_acknowledged_bytes(uplink);
}

/* Closes the data link after the error in uplink->last_failure, and sets when to ask for the next.
 */
static void replace_link(struct uplink *uplink, enum pair_failure how, int64_t now)
{
    uplink_close(uplink);
    uplink->deadline = now + choice_on_failure(&uplink->choice, how, &uplink->last_failure, now);
}

/* As replace_link, for a link that has failed with an error, or could not be asked for. */
static void handle_link_failure(struct uplink *uplink, int64_t now)
{
    enum pair_failure how = PAIR_REFUSED;
    if (uplink->state == UPLINK_UP) {
        how = uplink->sent > uplink->stored ? PAIR_BROKE : PAIR_BROKE_IDLE;
        uplink->unreported_code = uplink->last_failure.code;
    }
    replace_link(uplink, how, now);
}

void uplink_set_gpu(struct uplink *uplink, const char *pci_address, int64_t now)
{
    if (choice_set_gpu(&uplink->choice, pci_address, now))
        uplink_close(uplink);
}

void uplink_reject_link(struct uplink *uplink, const struct muster_error *cause, int64_t now)
{
    uplink->last_failure = *cause;
    replace_link(uplink, PAIR_REJECTED, now);
}

/* The parameters of the next link, with those of its offer, which may be all zeros. */
static struct link_params make_link_params(const struct uplink *uplink,
                                           const struct link_message *offer)
{
    const struct rails *rails = &uplink->choice.rails;
    struct ring *ring = uplink->ring;
    return (struct link_params){
        .network = uplink->network,
        .token = uplink->token,
        .control = control_descriptor(uplink),
        .ticket = offer->ticket,
        .position = offer->position,
        .route = uplink->route,
        .offer = offer->offer,
        .offer_size = offer->offer_size,
        .ring = ring->bytes,
        .ring_file = ring->file,
        .ring_size = ring->size,
        .ring_may_shrink = uplink->links == 0,
        .ucx_over_tcp = !uplink->choice.names[1],
        .rdma = rails->settings,
        .port = rails->has_pair && rails->name.own.nic[0] ? &rails->port : NULL,
    };
}

/* Queues a request for the aggregator's RDMA ports. It has no id, so its reply comes here. */
static void ask_for_ports(struct uplink *uplink)
{
    channel_post(uplink->channel, REQUEST_PORTS, 0, NULL, 0);
}

/* Makes the worker's end of the link, if the transport can before there is an offer, and queues
 * LINK. A failure is described in last_failure. */
static int ask_for_link(struct uplink *uplink, const struct transport *transport)
{
    struct link_params params = make_link_params(uplink, &(struct link_message){0});
    if (transport->prepare)
        TRY(transport->prepare(&params, &uplink->link, &uplink->last_failure));
    /* A later link waits for its offer, since the control connection may have broken too. */
    else if (transport->join && !uplink->links)
        TRY(transport->dial(&params, &uplink->link, &uplink->last_failure));
    const struct link_port *peer = &uplink->choice.rails.name.peer;
    struct link_message request = {.attempt = ++uplink->attempt,
                                   .text = transport->name,
                                   .offer = uplink->link ? uplink->link->request : NULL,
                                   .offer_size = uplink->link ? uplink->link->request_size : 0,
                                   .nic = params.port ? peer->nic : "",
                                   .port = params.port ? peer->number : 0,
                                   .code = uplink->unreported_code};
    uplink->unreported_code = 0;
    struct codec body = channel_begin(uplink->channel, MESSAGE_LINK, 0);
    link_message_codec(&body, &request);
    channel_end(uplink->channel);
    return 0;
}

/* Asks for the link that has been chosen, or first for the ports among which to choose. A failure
 * is described in last_failure. */
static int request_link(struct uplink *uplink, int64_t now)
{
    struct link_choice *choice = &uplink->choice;
    TRY(choice_load(choice, control_descriptor(uplink), &uplink->last_failure));
    const struct transport *transport = choice_transport(choice);
    bool needs_ports = transport->list_ports && !choice->rails.has_pair;
    if (needs_ports)
        ask_for_ports(uplink);
    else
        TRY(ask_for_link(uplink, transport));
    set_uplink_state(uplink, needs_ports ? UPLINK_LISTING : UPLINK_ASKED,
                     now + choice_setup_limit_ms(choice, now));
    return 0;
}

void uplink_ask_early(struct uplink *uplink, int64_t now)
{
    if (!transport_is_module(uplink->choice.names[uplink->choice.current]))
        (void)request_link(uplink, now); /* uplink_step tries again, and handles a failure */
}

void uplink_step_early(struct uplink *uplink)
{
    struct link *link = uplink->link;
    if (link && choice_transport(&uplink->choice)->progress(link, &uplink->last_failure) != 0)
        uplink_close(uplink); /* uplink_step tries again, and handles a failure */
}

void uplink_on_welcome(struct uplink *uplink, const struct welcome *welcome, int64_t now)
{
    struct link_choice *choice = &uplink->choice;
    choice_on_login(choice, welcome);
    if (uplink->state == UPLINK_DOWN)
        return;
    if (transport_bit(choice->names[choice->current]) & choice->withheld)
        uplink_close(uplink);
    else
        uplink->deadline = now + choice_setup_limit_ms(choice, now);
}

/* Starts to connect the link that the aggregator has offered, unless that has begun, and enters
 * UPLINK_DIALING. A failure is described in last_failure. */
static int accept_offer(struct uplink *uplink, const struct link_message *offer)
{
    const struct transport *transport = choice_transport(&uplink->choice);
    struct link_params params = make_link_params(uplink, offer);
    if (transport->prepare)
        TRY(transport->connect(uplink->link, &params, &uplink->last_failure));
    else if (!uplink->link)
        TRY(transport->dial(&params, &uplink->link, &uplink->last_failure));
    if (transport->join)
        transport->join(uplink->link, &offer->ticket, offer->position);
    set_uplink_state(uplink, UPLINK_DIALING, uplink->deadline);
    return 0;
}

/* Starts to use the link that the aggregator has confirmed, and tells it of any failover. */
static void use_link(struct uplink *uplink, int64_t now)
{
    struct link_choice *choice = &uplink->choice;
    if (uplink->links++ == 0 && uplink->link->ring_size)
        uplink->ring->size = uplink->link->ring_size;
    uplink->moves += choice->is_moving;
    struct muster_error failover;
    if (choice_on_link_up(choice, uplink->link, now, &failover)) {
        const char *text = failover.message;
        struct codec body = channel_begin(uplink->channel, MESSAGE_FAILOVER, 0);
        codec_text(&body, &text);
        channel_end(uplink->channel);
    }
    uplink->transport = choice->last.transport;
    set_uplink_state(uplink, UPLINK_UP, NEVER);
    if (uplink->on_link_up)
        uplink->on_link_up(uplink->context);
    bool is_idle = !uplink->is_held && uplink->stored == atomic_load(&uplink->ring->head);
    if (uplink->links == 1 || is_idle)
        choice_on_progress(choice); /* no earlier link failed with bytes waiting */
}

/* The stream position up to which the ring's bytes may be sent. */
static uint64_t sendable_end(const struct uplink *uplink)
{
    return uplink->has_send_limit ? uplink->send_limit : atomic_load(&uplink->ring->head);
}

/* Records that the aggregator has stored this worker's pushed bytes up to position `stored`, and
 * resets the count of link failures if the link is keeping up or making progress. Fails if `stored`
 * goes backwards, or past what was pushed. */
static int record_stored_position(struct uplink *uplink, uint64_t stored,
                                  struct muster_error *error)
{
    if (stored < uplink->stored || stored > atomic_load(&uplink->ring->head))
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "it acknowledged what was never sent, or forgot rows");
    bool keeps_up =
        uplink->state == UPLINK_UP && !uplink->is_held && stored >= sendable_end(uplink);
    if (stored > uplink->stored || keeps_up)
        choice_on_progress(&uplink->choice);
    uplink->stored = stored;
    return 0;
}

/* Stops timing a link that is up. feed_link starts again if it has rows to deliver. */
static void stop_timeouts(struct uplink *uplink)
{
    uplink->deadline = NEVER;
    stall_watch_stop(&uplink->stall);
}

/* Handles ACK, which says how much of the stream the aggregator has received and stored, and frees
 * that part of the ring. */
static int on_ack(struct uplink *uplink, struct message *message, int64_t now,
                  struct muster_error *error)
{
    struct ack ack;
    ack_codec(&message->body, &ack);
    TRY(message_check(message, error));
    TRY(record_stored_position(uplink, ack.stored, error));
    if (uplink->state == UPLINK_UP && ack.received != uplink->received)
        stop_timeouts(uplink);
    else
        stall_watch_on_answer(&uplink->stall, now);
    uplink->received = ack.received;
    free_acknowledged_bytes(uplink);
    return 0;
}

/* Handles the list of the aggregator's ports: chooses a pair for the next link, or replaces the
 * link in use if there may be a better one. A list that is no longer awaited is ignored. */
static int on_ports(struct uplink *uplink, struct message *message, int64_t now,
                    struct muster_error *error)
{
    struct port_list ports = {0};
    port_list_codec(&message->body, &ports);
    TRY(message_check(message, error));
    struct link_choice *choice = &uplink->choice;
    int control = control_descriptor(uplink);
    if (uplink->state == UPLINK_LISTING) {
        uplink_close(uplink);
        if (choice_take_ports(choice, control, &ports, now, &uplink->last_failure) != 0)
            handle_link_failure(uplink, now);
    } else if (uplink->is_under_review) {
        uplink->is_under_review = false;
        if (choice_review_ports(choice, control, &ports, now))
            uplink_close(uplink);
    }
    return 0;
}

/* Handles the aggregator's messages about the data link: connects the link on OFFER, starts to use
 * it on LINKED, and closes it for a new try on UNLINKED. A message about an earlier attempt is
 * ignored. */
static int on_link_message(struct uplink *uplink, struct message *message, int64_t now,
                           struct muster_error *error)
{
    struct link_message link = {0};
    link_message_codec(&message->body, &link);
    TRY(message_check(message, error));
    if (link.attempt != uplink->attempt || uplink->state < UPLINK_ASKED)
        return 0;

    if (message->type == MESSAGE_OFFER && uplink->state == UPLINK_ASKED) {
        /* Whatever the last link left unstored is sent again from here. */
        TRY(record_stored_position(uplink, link.position, error));
        uplink->sent = link.position;
        if (accept_offer(uplink, &link) != 0)
            handle_link_failure(uplink, now);
    } else if (message->type == MESSAGE_LINKED && uplink->state == UPLINK_DIALING) {
        use_link(uplink, now);
    } else if (message->type == MESSAGE_UNLINKED) {
        /* Only for a pair of ports does the code say whether another try may work. */
        bool keeps_code = link.code && uplink->choice.rails.has_pair;
        error_set(&uplink->last_failure, keeps_code ? link.code : MUSTER_E_DISCONNECTED,
                  "on the aggregator, %s", link.text);
        handle_link_failure(uplink, now);
    }
    return 0;
}

int uplink_on_message(struct uplink *uplink, struct message *message, int64_t now,
                      struct muster_error *error)
{
    switch (message->type) {
    case MESSAGE_ACK:
        return on_ack(uplink, message, now, error);
    case MESSAGE_REPLY:
        return on_ports(uplink, message, now, error);
    case MESSAGE_OFFER:
    case MESSAGE_LINKED:
    case MESSAGE_UNLINKED:
        return on_link_message(uplink, message, now, error);
    default:
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed message of type %u", message->type);
    }
}

/* Gives the transport as much of the ring's unsent bytes before `end` as it takes. Neighbouring
 * pushes go as one, since a link sees only bytes. */
static int send_unsent_bytes(struct uplink *uplink, uint64_t end)
{
    for (size_t taken = 1; taken && uplink->sent < end; uplink->sent += taken) {
        struct segment segments[SEGMENTS_PER_SEND];
        size_t count = ring_segments(uplink->ring, uplink->sent, end, segments, COUNT_OF(segments));
        TRY(uplink->transport->send(uplink->link, segments, count, &taken, &uplink->last_failure));
    }
    return 0;
}

/* Whether the link is being made between a pair of ports that may not reach each other. */
static bool awaits_proof(const struct uplink *uplink)
{
    return uplink->state != UPLINK_UP && uplink->link && uplink->link->path_unproved;
}

/* Sends on a link that is up, and frees the ring's acknowledged bytes. Fails, with the reason in
 * last_failure, if the link broke. */
static int feed_link(struct uplink *uplink, int64_t now)
{
    const struct link_choice *choice = &uplink->choice;
    uint64_t end = uplink->is_held ? uplink->stored : sendable_end(uplink);
    TRY(send_unsent_bytes(uplink, end));
    free_acknowledged_bytes(uplink);
    /* A link that takes no bytes, or whose bytes are never acknowledged, is replaced like one that
     * broke. */
    if (uplink->stored >= end) {
        stop_timeouts(uplink);
    } else if (uplink->deadline == NEVER) {
        uplink->deadline = now + choice->lease_ms / 2;
        stall_watch_run(&uplink->stall, choice_stall_interval_ms(choice), now);
    }
    return 0;
}

/* Lets the transport make progress and, if the link is up, feeds it. Fails, with the reason in
 * last_failure, if the link broke. */
static int drive_link(struct uplink *uplink, int64_t now)
{
    if (!uplink->link)
        return 0;
    TRY(choice_transport(&uplink->choice)->progress(uplink->link, &uplink->last_failure));
    if (uplink->state == UPLINK_UP)
        return feed_link(uplink, now);
    if (!awaits_proof(uplink))
        stall_watch_stop(&uplink->stall);
    return 0;
}

/* Replaces a link that has been silent for too long. */
static void handle_silence(struct uplink *uplink, int64_t now)
{
    const struct pair_name *pair = &uplink->choice.rails.name;
    if (awaits_proof(uplink))
        error_set(&uplink->last_failure, MUSTER_E_DISCONNECTED,
                  "%s:%d does not reach the aggregator's %s:%d", pair->own.nic, pair->own.number,
                  pair->peer.nic, pair->peer.number);
    else
        error_set(&uplink->last_failure, MUSTER_E_TIMEOUT, "the link timed out");
    if (uplink->state == UPLINK_UP)
        uplink->unreported_code = MUSTER_E_TIMEOUT;
    replace_link(uplink, uplink->state == UPLINK_UP ? PAIR_BROKE : PAIR_SILENT, now);
}

/* At an open: looks for a better link than the one that is up, if that is due. */
static void review_link(struct uplink *uplink, int64_t now)
{
    enum review review = choice_on_open(&uplink->choice, control_descriptor(uplink), now);
    if (review == REVIEW_REPLACE) {
        uplink_close(uplink);
    } else if (review == REVIEW_NEEDS_PORTS) {
        ask_for_ports(uplink);
        uplink->is_under_review = true;
    }
}

int uplink_step(struct uplink *uplink, int64_t now, struct muster_error *error)
{
    if (uplink->wants_review && uplink->state == UPLINK_UP)
        review_link(uplink, now);
    uplink->wants_review = false;
    if (uplink->state != UPLINK_DOWN) {
        if (drive_link(uplink, now) != 0)
            handle_link_failure(uplink, now);
        else if (now >= uplink->deadline || stall_watch_has_fired(&uplink->stall))
            handle_silence(uplink, now);
    }
    while (uplink->state == UPLINK_DOWN && now >= uplink->deadline &&
           !uplink->choice.has_given_up) {
        if (request_link(uplink, now) != 0)
            handle_link_failure(uplink, now);
    }
    if (awaits_proof(uplink))
        stall_watch_run(&uplink->stall, rails_proof_interval_ms(&uplink->choice.rails), now);
    return uplink->choice.has_given_up ? choice_explain(&uplink->choice, error) : 0;
}
