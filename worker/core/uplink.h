/* The part of the client that keeps a link up and feeds it from the ring. link_choice.h says which
 * link that is. */
#ifndef WORKER_CORE_UPLINK_H
#define WORKER_CORE_UPLINK_H

#include "common/wire/channel.h"
#include "worker/core/link_choice.h"
#include "worker/core/ring.h"
#include "worker/core/stall.h"

enum uplink_state {
    UPLINK_DOWN,    /* will ask for a link at the deadline */
    UPLINK_LISTING, /* waiting for the list of the aggregator's RDMA ports */
    UPLINK_ASKED,   /* waiting for the aggregator's offer */
    UPLINK_DIALING, /* waiting for the aggregator to confirm */
    UPLINK_UP,
};

struct uplink {
    /* Set by the client's owner, along with the first members of `choice`. */
    struct ring *ring;
    struct link_choice choice;

    /* Set by the code that pushes from GPUs, along with `choice.needs_gpu_reads`. */
    bool has_send_limit; /* set once there are such pushes */
    uint64_t send_limit; /* a GPU may still be writing the frames from this position on */
    bool is_held;        /* nothing is sent, and the link is not blamed for that */
    /* Optional: a new link is up, and has been given no byte yet. Unless this sets `is_held`, the
     * link is given the ring's spans in GPU memory as they are. */
    void (*on_link_up)(void *context);
    void *context;

    /* Kept current by the client. */
    struct network *network;
    struct channel *channel;
    const struct token *token; /* that of the control connection */
    uint32_t route;

    enum uplink_state state;
    int64_t deadline;
    struct stall_watch stall; /* the client sends the heartbeats that it asks for */
    struct link *link;
    const struct transport *transport; /* of the last link that came up */
    uint32_t attempt;                  /* numbers the requests for a link */
    uint64_t links;                    /* how many have been up */
    uint64_t moves;                    /* how many of those replaced one that worked */
    struct muster_error last_failure;
    int unreported_code;  /* of a link's failure, until the next request tells the aggregator */
    bool wants_review;    /* a dataset has been opened since the last step */
    bool is_under_review; /* the link is up, and the aggregator has been asked for its ports */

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

/* Takes note of a login: of its lease, and of the transports that are withheld. An early request
 * for one of those is dropped. The time for any other begins now. */
void uplink_on_welcome(struct uplink *uplink, const struct welcome *welcome, int64_t now);

/* Sends the ring's new bytes, closes a link that has failed, and asks for a link if there is none.
 * Call only while logged in. A failure means that no transport works any longer. */
int uplink_step(struct uplink *uplink, int64_t now, struct muster_error *error);

/* Handles a message from the aggregator about the data link: an ACK of stored bytes, which frees
 * that part of the ring; one that offers, confirms or ends the link; or a REPLY to no request,
 * which lists its ports. Any other message is a protocol error. */
int uplink_on_message(struct uplink *uplink, struct message *message, int64_t now,
                      struct muster_error *error);

/* Has the uplink prefer the NICs nearest the GPU at that PCI address, from now on. If the link in
 * use is no longer the best, this closes it. */
void uplink_set_gpu(struct uplink *uplink, const char *pci_address, int64_t now);

/* Closes a link that is up but will not do, for the reason `cause`, and goes on as if its NIC had
 * failed. If no link that will do comes up within a lease, uplink_step fails with that reason. */
void uplink_reject_link(struct uplink *uplink, const struct muster_error *cause, int64_t now);

/* Closes the link, if there is one, and frees the ring's stored bytes. The next uplink_step asks
 * for another like it. Call it whenever the control connection closes. */
void uplink_close(struct uplink *uplink);

#endif
