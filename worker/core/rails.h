/* Which pair of RDMA ports a worker's next link uses. A search tries the pairs in order, briefly,
 * and then the best few again with more patience. A pair that has failed rests: later searches try
 * it last. */
#ifndef WORKER_CORE_RAILS_H
#define WORKER_CORE_RAILS_H

#include "common/transport/transport.h"
#include "worker/core/pairs.h"

/* The two ports of a pair, with no GIDs. Both names are "" for a link by rdma_cm. */
struct pair_name {
    struct link_port own, peer;
};

enum rails_round {
    ROUND_NONE,    /* the pair in hand has had a link up */
    ROUND_BETTER,  /* of the pairs that come before one that works */
    ROUND_NEAREST, /* of the best silent pair that is nearer the GPU than one that works */
    ROUND_QUICK,   /* of all pairs */
    ROUND_PATIENT, /* of the best that were silent */
};

enum pair_failure {
    PAIR_SILENT,     /* its link never came up, and nothing said why */
    PAIR_REFUSED,    /* its link failed before it was up */
    PAIR_BROKE_IDLE, /* its link was up, with no rows on their way */
    PAIR_BROKE,      /* its link was up, and had rows to deliver */
    PAIR_REJECTED,   /* its link works, but will not do */
};

struct rails {
    /* Set by the client's owner. */
    const struct rdma_settings *settings;
    struct pcie_route (*measure_route)(const char *gpu,
                                       const char *nic); /* needed once `gpu` is set */
    uint32_t spread;                                     /* as in struct pairing */
    struct pair_name only; /* if it names ports, no other pair is tried */

    char gpu[16];             /* a PCI address, or "" */
    struct pair_table *table; /* NULL until the ports have been listed */

    /* The pair in hand. Without one, the ports must be listed before the next link. */
    bool has_pair;
    struct pair_name name;
    struct rdma_port port; /* its own */
    bool is_later_guess;   /* that port has a likelier partner */
    int breaks;            /* of its links, with rows to deliver, since `first_break_at` */
    int64_t first_break_at;

    uint64_t pairs_taken; /* in hand, by all searches */
    uint32_t search;      /* numbers the searches */
    enum rails_round round;
    int64_t round_ends_at;
    int patient_tries;
    struct pair_name former; /* to which ROUND_BETTER returns, if `has_former` */
    bool has_former;
    bool is_for_gpu; /* so ROUND_NEAREST follows ROUND_BETTER */
};

bool pair_name_equal(const struct pair_name *a, const struct pair_name *b);

/* Orders the pairs of this host's ports, as `transport` lists them for that control connection, and
 * the aggregator's. Fails, and changes nothing, if there is no pair. */
int rails_list(struct rails *rails, const struct transport *transport, int control,
               const struct port_list *peers, struct muster_error *error);

/* Orders the listed pairs, if there are any, and all later ones, for that GPU. */
void rails_set_gpu(struct rails *rails, const char *pci_address);

/* Begins a search of the listed pairs, whose first round may last that long, and takes the first in
 * hand. Returns whether there is one. */
bool rails_search(struct rails *rails, int64_t limit_ms, int64_t now);

/* Begins a search of the listed pairs that are better than the one in hand, if there is one, and
 * are not resting. If it is `for_gpu`, the best silent pair that is nearer has a further, longer
 * try. Returns whether there is such a pair; if not, the pair in hand stays. */
bool rails_search_better(struct rails *rails, bool for_gpu, int64_t limit_ms, int64_t now);

/* Takes note that the link on the pair in hand has failed, and decides what comes next: that pair
 * again, another, or none until the ports are listed anew. Returns false if the search has ended
 * with no pair left. */
bool rails_on_failure(struct rails *rails, enum pair_failure failure, int64_t now);

/* Takes note that a link is up on the pair in hand, which ends any search. */
void rails_on_link_up(struct rails *rails);

/* Whether that pair was last left because it passes the proof, but its links are of no use. The
 * ports must have been listed. */
bool rails_is_unfit(const struct rails *rails, const struct pair_name *name);

/* Ends any search, and lets go of the pair in hand. */
void rails_stop(struct rails *rails);

/* Lets every pair be tried again as if it had never failed. */
void rails_end_rests(struct rails *rails);

/* The stall_watch interval with which to await the proof of the pair in hand. */
int64_t rails_proof_interval_ms(const struct rails *rails);

void rails_free(struct rails *rails);

#endif
