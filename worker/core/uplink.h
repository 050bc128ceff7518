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
    transport_precheck *precheck; /* optional; not used if `insists` */
    bool insists;                 /* the user allows only one transport */
    const struct address
        *source;       /* the NIC to dial from, or NULL; dropped if its first link fails */
    bool source_works; /* a link from `source` has been up */

    /* Set by the code that pushes from GPUs. */
    bool has_send_limit;  /* set once there are such pushes */
    uint64_t send_limit;  /* a GPU may still be writing the frames from this position on */
    bool is_held;         /* nothing is sent, and the link is not blamed for that */
    bool needs_gpu_reads; /* rules out the transports that cannot send from GPU memory */
    /* Optional: a new link is up, and has been given no byte yet. Unless this sets `is_held`, the
     * link is given the ring's spans in GPU memory as they are. */
    void (*on_link_up)(void *context);
    void *context;

    /* Kept current by the client. */
    struct network *network;
    struct channel *channel;
    const struct token *token; /* that of the control connection */
    uint32_t route;
    uint32_t withheld; /* the set of transports that the aggregator does not offer */
    int64_t lease_ms;
    int64_t connect_by; /* when to stop trying for a first link */

    char gpu[16]; /* the PCI address from uplink_set_gpu, or "" */
    enum uplink_state state;
    int64_t deadline;
    int64_t give_up_at;                /* a lease after the first of `failures` */
    const struct transport *transport; /* once a link has been up, it changes only to tcp */
    struct link *link;
    uint32_t attempt;  /* numbers the requests for a link */
    uint32_t failures; /* of links, since the last one that made progress or had nothing to send */
    uint64_t links;    /* how many have been up */
    struct buffer notes; /* why transports were skipped; fixed once a link has been up */
    uint32_t missed;     /* the set of candidates that were skipped as not on offer */
    struct muster_error last_failure;

    /* Stream positions: handed to the transport, stored by the aggregator, and received by it. */
    uint64_t sent;
    uint64_t stored;
    uint64_t received;
};

/* Queues a request for the first link straight after HELLO, which saves a round trip. Does nothing
 * if the first candidate is a module, since that is loaded only once it is known to be on offer. */
void uplink_ask_early(struct uplink *uplink, int64_t now);

/* Until the login ends, lets the link of that early request connect, if it needs no offer to. */
void uplink_step_early(struct uplink *uplink);

/* Takes note of a login, and of the transports that are `withheld`. An early request for one of
 * those is dropped. The time for any other begins now. */
void uplink_on_welcome(struct uplink *uplink, uint32_t withheld, int64_t now);

/* Sends the ring's new bytes, closes a link that has failed, and asks for a link if there is none.
 * Call only while logged in. A failure means that no transport works any longer. */
int uplink_step(struct uplink *uplink, int64_t now, struct muster_error *error);

/* Handles a message from the aggregator about the data link: an ACK of stored bytes, which frees
 * that part of the ring, or one that offers, confirms or ends the link. Any other message is a
 * protocol error. */
int uplink_on_message(struct uplink *uplink, struct message *message, int64_t now,
                      struct muster_error *error);

/* Has the uplink prefer the NICs nearest the GPU at that PCI address, from now on. If the link in
 * use is no longer the best, this closes it. */
void uplink_set_gpu(struct uplink *uplink, const char *pci_address, int64_t now);

/* Closes a link that is up but will not do, for the reason `cause`, and goes on as if its NIC had
 * failed. If no link that will do comes up within a lease, uplink_step fails with that reason. */
void uplink_reject_link(struct uplink *uplink, const struct muster_error *cause, int64_t now);

/* Closes the link, if there is one, and frees the ring's stored bytes. The next uplink_step asks
 * for another link. Call it whenever the control connection closes. */
void uplink_close(struct uplink *uplink);

#endif
