/* The part of the client that chooses a transport, keeps a link up and feeds it from the ring. */
#ifndef WORKER_CORE_UPLINK_H
#define WORKER_CORE_UPLINK_H

#include "common/transport/transport.h"
#include "common/wire/channel.h"
#include "worker/core/ring.h"

enum uplink_state {
    UPLINK_DOWN,    /* will ask for a link at the deadline */
    UPLINK_ASKED,   /* waiting for the aggregator's offer */
    UPLINK_DIALING, /* waiting for the aggregator to confirm */
    UPLINK_UP,
};

struct uplink {
    /* Set by the client's owner. */
    struct ring *ring;
    const char *const *candidates; /* transports to try, ending in NULL */
    transport_finder *find;
    transport_precheck *precheck; /* optional */
    bool gated; /* a GPU may still be writing the frames from `gate` on, so they have to wait */
    uint64_t gate;
    const struct address *source; /* for link_terms; forgotten if its first link fails */
    bool source_works;

    /* Kept current by the client. */
    struct channel *channel;
    uint32_t route;
    int64_t lease_ms;
    int64_t connect_by; /* when to stop trying for a first link */

    enum uplink_state state;
    int64_t deadline;
    int64_t give_up_at;                /* a lease after the first of `failures` */
    const struct transport *transport; /* once a link has been up, it never changes */
    struct link *link;
    uint32_t attempt;
    uint32_t failures;   /* since this transport last carried all it was given, or a frame */
    uint64_t links;      /* that have been up */
    struct buffer notes; /* why candidates were passed over; fixed once a link has been up */
    struct muster_error last_failure;

    uint64_t sent;
    uint64_t stored;
    uint64_t received;
};

/* Call only while logged in. A failure means that no link is to be had. */
int uplink_step(struct uplink *uplink, int64_t now, struct muster_error *error);

/* Handles acknowledgements and the messages about links, and ignores others. */
int uplink_on_message(struct uplink *uplink, struct message *message, int64_t now,
                      struct muster_error *error);

/* A link does not outlive its control connection. */
void uplink_close(struct uplink *uplink);

#endif
