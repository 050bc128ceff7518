#include "worker/core/uplink.h"

#include <stdio.h>

enum {
    MIN_SETUP_MS = 2000,
    FIRST_SETUP_MS = 10000,
    RETRY_MS = 20,
    LAST_CANDIDATE_TRIES = 3,
    SEGMENTS_PER_SEND = 16
};

/* Changes the uplink's state, and sets the time at which uplink_step must next act on it. */
static void set_uplink_state(struct uplink *uplink, enum uplink_state state, int64_t deadline)
{
    uplink->state = state;
    uplink->deadline = deadline;
}

/* Frees the part of the ring that the aggregator has stored, and that the transport no longer
 * reads. */
static void free_acknowledged_bytes(struct uplink *uplink)
{
    const struct link *link = uplink->link;
    ring_free_to(uplink->ring, link ? MIN(link->finished, uplink->stored) : uplink->stored);
}

void uplink_close(struct uplink *uplink)
{
    if (uplink->link)
        uplink->link->transport->close(uplink->link);
    uplink->link = NULL;
    set_uplink_state(uplink, UPLINK_DOWN, 0);
    free_acknowledged_bytes(uplink);
}

/* Whether another transport will be tried if the current one fails. */
static bool has_fallback(const struct uplink *uplink)
{
    for (const char *const *name = uplink->candidates + 1; *name && !uplink->links; name++)
        if (!(transport_bit(*name) & uplink->withheld))
            return true;
    return false;
}

/* Closes the data link after the error in uplink->last_failure, and decides what to try next: the
 * default NIC in place of a chosen one, the same transport after a pause, or the next transport. It
 * takes the next only before any link has been up, and then notes the reason for the user. */
static void handle_link_failure(struct uplink *uplink, int64_t now)
{
    uplink_close(uplink);
    if (uplink->source && !uplink->source_works) {
        uplink->source = NULL;
        return;
    }
    if (uplink->failures++ == 0)
        uplink->give_up_at = uplink->links ? now + uplink->lease_ms : NEVER;
    int code = uplink->last_failure.code;
    bool is_transient =
        (code == MUSTER_E_DISCONNECTED && uplink->failures < LAST_CANDIDATE_TRIES) ||
        (code == MUSTER_E_TIMEOUT && now < uplink->connect_by);
    if (uplink->links || (is_transient && !has_fallback(uplink))) {
        uplink->deadline = now + (int64_t)RETRY_MS * MIN(uplink->failures - 1, 10);
        return;
    }
    buffer_separate(&uplink->notes, "; ");
    buffer_printf(&uplink->notes, "%s: %s", *uplink->candidates++, uplink->last_failure.message);
    uplink->failures = 0;
}

void uplink_set_gpu(struct uplink *uplink, const char *pci_address, int64_t now)
{
    (void)now;
    snprintf(uplink->gpu, sizeof uplink->gpu, "%s", pci_address);
}

void uplink_reject_link(struct uplink *uplink, const struct muster_error *cause, int64_t now)
{
    uplink->last_failure = *cause;
    handle_link_failure(uplink, now);
}

/* After a link has been up: changes to tcp if the aggregator has restarted without the current
 * transport, and both sides allow tcp. That needs no choosing, since it works wherever the control
 * connection does. It cannot send rows that may lie in GPU memory. */
static void change_to_tcp_if_withdrawn(struct uplink *uplink)
{
    if (!(transport_bit(*uplink->candidates) & uplink->withheld) ||
        transport_bit("tcp") & uplink->withheld || uplink->needs_gpu_reads ||
        (uplink->has_send_limit && !uplink->on_link_up && uplink->transport->probe_gpu_ring))
        return;
    for (const char *const *name = uplink->candidates; *name; name++)
        if (strcmp(*name, "tcp") == 0 && uplink->find(*name, &uplink->transport, NULL) == 0)
            uplink->candidates = name;
}

/* How long the next link may take to come up. Each try at a first link gets longer than the last,
 * so that a transport that is slow to start still does. */
static int64_t setup_limit_ms(const struct uplink *uplink, int64_t now)
{
    if (uplink->links)
        return uplink->lease_ms / 3;
    return MIN(MAX(uplink->connect_by - now, MIN_SETUP_MS),
               (int64_t)FIRST_SETUP_MS * (uplink->failures + 1));
}

/* Starts to connect a link of the current transport. A failure is described in last_failure. */
static int dial_link(struct uplink *uplink, const struct link_message *offer)
{
    struct ring *ring = uplink->ring;
    struct link_params params = {
        .network = uplink->network,
        .token = uplink->token,
        .control = channel_descriptor(uplink->channel),
        .ticket = offer->ticket,
        .position = offer->position,
        .route = uplink->route,
        .offer = offer->offer,
        .offer_size = offer->offer_size,
        .ring = ring->bytes,
        .ring_file = ring->file,
        .ring_size = ring->size,
        .ring_may_shrink = uplink->links == 0,
        .ucx_over_tcp = uplink->insists,
        .source = uplink->source,
    };
    return uplink->transport->dial(&params, &uplink->link, &uplink->last_failure);
}

/* Queues LINK, which asks the aggregator for a link of the current transport, and enters
 * UPLINK_ASKED. Before the first link, it loads that transport, and fails if this machine cannot
 * use it. It also fails if the transport is not on offer. A failure is described in last_failure.
 */
static int request_link(struct uplink *uplink, int64_t now)
{
    if (uplink->links)
        change_to_tcp_if_withdrawn(uplink);
    uint32_t withheld = transport_bit(*uplink->candidates) & uplink->withheld;
    uplink->missed |= withheld;
    if (withheld)
        return FAIL(&uplink->last_failure, MUSTER_E_UNSUPPORTED, "%s",
                    uplink->links ? "the aggregator no longer offers it; name it in --transports"
                                  : "not on offer");
    if (uplink->precheck && !uplink->insists && !uplink->links)
        TRY(uplink->precheck(*uplink->candidates, channel_descriptor(uplink->channel),
                             &uplink->last_failure));
    if (!uplink->links)
        TRY(uplink->find(*uplink->candidates, &uplink->transport, &uplink->last_failure));
    /* A later link waits for its offer, since the control connection may have broken too. */
    if (uplink->transport->join && !uplink->links)
        TRY(dial_link(uplink, &(struct link_message){0}));
    struct link_message request = {.attempt = ++uplink->attempt, .text = uplink->transport->name};
    struct codec body = channel_begin(uplink->channel, MESSAGE_LINK, 0);
    link_message_codec(&body, &request);
    channel_end(uplink->channel);
    set_uplink_state(uplink, UPLINK_ASKED, now + setup_limit_ms(uplink, now));
    return 0;
}

void uplink_ask_early(struct uplink *uplink, int64_t now)
{
    if (*uplink->candidates && !transport_is_module(*uplink->candidates))
        (void)request_link(uplink, now); /* uplink_step tries again, and handles a failure */
}

void uplink_step_early(struct uplink *uplink)
{
    if (uplink->link && uplink->transport->progress(uplink->link, &uplink->last_failure) != 0)
        uplink_close(uplink); /* uplink_step tries again, and handles a failure */
}

void uplink_on_welcome(struct uplink *uplink, uint32_t withheld, int64_t now)
{
    uplink->withheld = withheld;
    if (uplink->state != UPLINK_ASKED)
        return;
    if (transport_bit(*uplink->candidates) & withheld)
        uplink_close(uplink);
    else
        uplink->deadline = now + setup_limit_ms(uplink, now);
}

/* Starts to connect the link that the aggregator has offered, unless that has begun, and enters
 * UPLINK_DIALING. A failure is described in last_failure. */
static int accept_offer(struct uplink *uplink, const struct link_message *offer)
{
    if (!uplink->link)
        TRY(dial_link(uplink, offer));
    if (uplink->transport->join)
        uplink->transport->join(uplink->link, &offer->ticket, offer->position);
    set_uplink_state(uplink, UPLINK_DIALING, uplink->deadline);
    return 0;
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
    if (stored > uplink->stored || (uplink->state == UPLINK_UP && stored >= sendable_end(uplink)))
        uplink->failures = 0;
    uplink->stored = stored;
    return 0;
}

/* Handles ACK, which says how much of the stream the aggregator has received and stored, and frees
 * that part of the ring. */
static int on_ack(struct uplink *uplink, struct message *message, struct muster_error *error)
{
    struct ack ack;
    ack_codec(&message->body, &ack);
    TRY(message_check(message, error));
    TRY(record_stored_position(uplink, ack.stored, error));
    if (uplink->state == UPLINK_UP && ack.received != uplink->received)
        uplink->deadline = NEVER; /* bytes are arriving, so drive_link restarts the timeout */
    uplink->received = ack.received;
    free_acknowledged_bytes(uplink);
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
    if (link.attempt != uplink->attempt || uplink->state == UPLINK_DOWN)
        return 0;

    if (message->type == MESSAGE_OFFER && uplink->state == UPLINK_ASKED) {
        /* Whatever the last link left unstored is sent again from here. */
        TRY(record_stored_position(uplink, link.position, error));
        uplink->sent = link.position;
        if (accept_offer(uplink, &link) != 0)
            handle_link_failure(uplink, now);
    } else if (message->type == MESSAGE_LINKED && uplink->state == UPLINK_DIALING) {
        if (uplink->links++ == 0 && uplink->link->ring_size)
            uplink->ring->size = uplink->link->ring_size;
        uplink->source_works = uplink->source != NULL;
        if (uplink->links == 1 || uplink->stored == atomic_load(&uplink->ring->head))
            uplink->failures = 0; /* no earlier link failed with bytes waiting */
        set_uplink_state(uplink, UPLINK_UP, NEVER);
        if (uplink->on_link_up)
            uplink->on_link_up(uplink->context);
    } else if (message->type == MESSAGE_UNLINKED) {
        error_set(&uplink->last_failure, MUSTER_E_DISCONNECTED, "on the aggregator, %s", link.text);
        handle_link_failure(uplink, now);
    }
    return 0;
}

int uplink_on_message(struct uplink *uplink, struct message *message, int64_t now,
                      struct muster_error *error)
{
    switch (message->type) {
    case MESSAGE_ACK:
        return on_ack(uplink, message, error);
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

/* Lets the transport make progress and, if the link is up, sends on it and frees the ring's
 * acknowledged bytes. Fails, with the reason in last_failure, if the link broke or timed out. */
static int drive_link(struct uplink *uplink, int64_t now)
{
    if (uplink->link)
        TRY(uplink->transport->progress(uplink->link, &uplink->last_failure));
    if (uplink->state == UPLINK_UP) {
        uint64_t end = uplink->is_held ? uplink->stored : sendable_end(uplink);
        TRY(send_unsent_bytes(uplink, end));
        free_acknowledged_bytes(uplink);
        /* A link that takes no bytes, or whose bytes are never acknowledged, is replaced like one
         * that broke. */
        if (uplink->stored >= end)
            uplink->deadline = NEVER;
        else if (uplink->deadline == NEVER)
            uplink->deadline = now + uplink->lease_ms / 2;
    }
    if (now >= uplink->deadline)
        return FAIL(&uplink->last_failure, MUSTER_E_TIMEOUT, "the link timed out");
    return 0;
}

/* Fails because no transport is left to try. If the worker would have taken one that is not on
 * offer, the message first says which are, and how to change either side, unless the last one
 * failed for want of something on this host. */
static int fail_with_no_transport(struct uplink *uplink, struct muster_error *error)
{
    const char *notes = buffer_text(&uplink->notes);
    if (!uplink->missed || uplink->last_failure.code == MUSTER_E_SYSTEM)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "no transport works (%s)", notes);
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "no transport works: the aggregator offers %s. Unset MUSTER_TRANSPORT on every "
                "rank, or name "
                "another in the --transports of `muster serve` or `muster run`%s (%s)",
                transport_set_text(ALL_TRANSPORTS & ~uplink->withheld).text,
                uplink->missed == transport_bit("ucx")
                    ? ", as ucx needs where there is no RDMA fabric"
                    : "",
                notes);
}

int uplink_step(struct uplink *uplink, int64_t now, struct muster_error *error)
{
    if (uplink->state != UPLINK_DOWN && drive_link(uplink, now) != 0)
        handle_link_failure(uplink, now);
    while (uplink->state == UPLINK_DOWN && now >= uplink->deadline) {
        if (!*uplink->candidates)
            return fail_with_no_transport(uplink, error);
        if (uplink->failures && now >= uplink->give_up_at)
            return FAIL(error, MUSTER_E_DISCONNECTED, "%s: %s", *uplink->candidates,
                        uplink->last_failure.message);
        if (request_link(uplink, now) != 0)
            handle_link_failure(uplink, now);
    }
    return 0;
}
