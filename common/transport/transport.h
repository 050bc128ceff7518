/* A transport moves one worker's stream of bytes from its ring to the aggregator, in order.
 * It knows nothing of frames or acknowledgements. A link is one data connection of a transport,
 * and one that fails is simply replaced. A link's window is the aggregator's memory into which the
 * bytes arrive. Its ticket is a random number, given out on the control connection, by which the
 * worker proves who it is.
 *
 * No operation blocks. When one can do no more, the link's descriptor becomes ready for `events`
 * once it can. Both may change in any operation. One thread at a time uses a link.
 *
 * On a link between a pair of RDMA ports, MUSTER_E_DISCONNECTED says that this pair does not work,
 * though another may. Any other code says that the transport does not. An end is not told when the
 * other closes: that is for the control connection to say. */
#ifndef COMMON_TRANSPORT_TRANSPORT_H
#define COMMON_TRANSPORT_TRANSPORT_H

#include "common/transport/set.h"
#include "common/wire/network.h"
#include "common/wire/protocol.h"

struct rdma_port;
struct rdma_settings;

enum { MAX_DEVICE_RINGS = 16, GPU_PROBE_BYTES = 4096 };

/* What comes before a device ring, for a GPU probe to send from: one page of a GPU. */
#define GPU_PROBE_ROOM_BYTES (64 * KIB)

/* GPU memory that runs parallel to the ring: it has a place for position p at p % size. A NIC
 * registers it together with the GPU_PROBE_ROOM_BYTES before it. */
struct device_ring {
    const uint8_t *bytes; /* the CPU cannot read them */
    size_t size;          /* a power of two */
    int dma_buf;          /* exports that room and the ring; -1 to rely on a peer-memory module */
    uint32_t slot;        /* below MAX_DEVICE_RINGS, and different for each of a worker's rings */
};

/* Where the room before a device ring begins. */
static inline const uint8_t *device_ring_probe_room(const struct device_ring *ring)
{
    return ring->bytes - GPU_PROBE_ROOM_BYTES;
}

/* A GPU probe is a test write from a device ring, whose bytes the aggregator checks. */
enum gpu_probe_state { GPU_PROBE_PENDING, GPU_PROBE_INTACT, GPU_PROBE_GARBLED };

/* Word number `index` of the pattern, derived from `seed`, that a worker RDMA-writes from GPU
 * memory to test that such writes arrive intact. */
static inline uint64_t gpu_probe_word(uint64_t seed, size_t index)
{
    return (seed + index) * 0x9E3779B97F4A7C15U;
}

/* The parameters from which a link is made. They are borrowed for the one call. */
struct link_params {
    int control; /* the control connection, whose addresses say how the peers reach each other */
    struct nonce ticket;
    uint64_t position; /* of the first byte that the link will carry */
    bool ucx_over_tcp; /* the aggregator runs ucx over TCP, or the worker allows that */
    const struct rdma_settings *rdma;
    /* This side's port of the pair. NULL on both sides for a link by rdma_cm, which follows the
     * addresses of the control connection. */
    const struct rdma_port *port;

    /* On the aggregator. */
    size_t window_size;  /* a power of two; a transport may take less */
    const void *request; /* that of the worker's link, unchecked */
    size_t request_size;

    /* On the worker. The byte at position p lies at ring[p % ring_size]. */
    struct network *network;
    const struct token *token; /* that of the control connection */
    uint32_t route;            /* which of the aggregator's addresses the control connection used */
    const void *offer;
    size_t offer_size;
    uint8_t *ring;
    int ring_file;        /* the sealed memfd behind it */
    size_t ring_size;     /* a power of two */
    bool ring_may_shrink; /* it is empty, so a transport that cannot pin it all may use less */
};

/* Names an RDMA port at one end of a link. The texts are printable ASCII, with no quotes. */
struct link_port {
    char nic[64]; /* "" while it is unknown, and for a transport that has no ports */
    int number;
    char gid[46]; /* written as an IPv6 address */
};

/* One end of a data connection between a worker and the aggregator. Each transport embeds it in a
 * struct of its own. */
struct link {
    const struct transport *transport;
    int fd;                               /* -1 while there is nothing to wait for */
    short events;                         /* for poll(2) */
    struct link_port own_port, peer_port; /* known, at the latest, once the link is up */

    /* On the aggregator. */
    bool established;  /* the worker has shown its ticket */
    const void *offer; /* what the worker needs in order to dial */
    size_t offer_size;
    bool offer_pending;       /* the offer must not be sent until `progress` has cleared this */
    size_t pinned_size;       /* how much memory the link has locked */
    size_t extra_descriptors; /* that it has once it is up, beyond the one that any link has */

    /* On the worker. */
    const void *request; /* what the aggregator needs in order to make its offer */
    size_t request_size;
    /* No packet has yet crossed between its pair of ports. If they do not reach each other, this
     * stays set and the link may take many seconds to fail. What follows the proof, such as pinning
     * memory, can be slow on a link that works. */
    bool path_unproved;
    size_t ring_size;  /* 0, or the smaller size that the ring has to take */
    uint64_t finished; /* the transport no longer reads the ring before this position */
    enum gpu_probe_state gpu_probe; /* of the last probe that was started */
};

/* A run of the stream that is contiguous in memory. */
struct segment {
    const uint8_t *data;
    size_t size;
    const struct device_ring *device; /* that holds it, or NULL for host memory */
};

struct transport {
    const char *name;

    /* Optional. Says why this machine cannot use the transport, before the peer is asked for a
     * link. */
    int (*probe)(struct muster_error *error);

    /* Optional, for a transport that links a given pair of RDMA ports. Stores this host's usable
     * ports, at most MAX_RDMA_PORTS, in order of name. Fails, with the reason, if there are none.
     */
    int (*list_ports)(const struct rdma_settings *settings, int control, struct rdma_port *ports,
                      size_t *count, struct muster_error *error);

    /* Makes the aggregator's end of a link, and the offer that the worker needs to connect. */
    int (*offer)(const struct link_params *params, struct link **out, struct muster_error *error);

    /* Makes the worker's end and starts to connect. The aggregator says when that has succeeded. */
    int (*dial)(const struct link_params *params, struct link **out, struct muster_error *error);

    /* Optional, in place of `dial`, for a transport whose worker speaks first. Makes the worker's
     * end, and its request. It does not read the offer, ticket or position. */
    int (*prepare)(const struct link_params *params, struct link **out, struct muster_error *error);

    /* Goes with `prepare`. Starts to connect to the offer that answers the request. It reads only
     * the control connection, offer, ticket and position. The caller closes a link that fails. */
    int (*connect)(struct link *link, const struct link_params *params, struct muster_error *error);

    /* Optional, for a transport that can connect while the offer is on its way. Its `dial` must not
     * read the offer, ticket or position, and this gives the link the offer's ticket and position.
     */
    void (*join)(struct link *link, const struct nonce *ticket, uint64_t position);

    /* Optional. Takes over a stream that came to the control port with this link's ticket. */
    void (*adopt)(struct link *link, struct stream *stream);

    /* Handles what made the descriptor ready. Comes before each round of sends or receives. */
    int (*progress)(struct link *link, struct muster_error *error);

    /* Sends the next bytes of the stream, and says how many it took: perhaps none. */
    int (*send)(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                struct muster_error *error);

    /* Optional, for a transport that can send from GPU memory. On a link that is up, registers the
     * ring and starts a GPU probe of the first GPU_PROBE_BYTES of the room before it, which hold
     * the pattern of a nonzero `seed`. If they arrive intact, the ring may appear in this link's
     * segments. One probe runs at a time. A failed registration does not harm the link. */
    int (*probe_gpu_ring)(struct link *link, const struct device_ring *ring, uint64_t seed,
                          struct muster_error *error);

    /* Copies up to `size` bytes that have arrived to where the worker cannot touch them. */
    int (*receive)(struct link *link, void *bytes, size_t size, size_t *count,
                   struct muster_error *error);

    /* In a forked child: closes the inherited descriptors, and touches nothing else. */
    void (*forget)(struct link *link);

    /* On return the peer can reach none of this side's memory through the link. */
    void (*close)(struct link *link);
};

/* Finds a transport that this machine can use, loading its module if it has one. */
typedef int transport_finder(const char *name, const struct transport **out,
                             struct muster_error *error);
transport_finder transport_find;

/* Fails, with the reason, if `auto` should skip a transport on this control connection, because it
 * would be no better than tcp. It does not load the transport. */
typedef int transport_precheck(const char *name, int control, const struct rdma_settings *settings,
                               struct muster_error *error);
transport_precheck transport_check_for_auto;

extern const struct transport local_transport;
extern const struct transport tcp_transport;

/* Copies `size` bytes, from a stream position on, out of a circular buffer whose size is a power of
 * two. */
static inline void circular_read(void *out, const uint8_t *circle, size_t circle_size,
                                 uint64_t position, size_t size)
{
    size_t at = position & (circle_size - 1);
    size_t before_wrap = MIN(size, circle_size - at);
    memcpy(out, circle + at, before_wrap);
    memcpy((uint8_t *)out + before_wrap, circle, size - before_wrap);
}

#endif
