/* Which link a worker asks for next. At first that is each allowed transport in turn, until one
 * works. A link that fails later is made again; then the next pair of RDMA ports has a turn, and
 * then the next transport. It sends no messages, and holds no link. */
#ifndef WORKER_CORE_LINK_CHOICE_H
#define WORKER_CORE_LINK_CHOICE_H

#include "worker/core/rails.h"

/* A transport that the worker allows. */
struct candidate {
    const struct transport *transport; /* NULL until it has been loaded */
    bool has_worked;
    bool is_ruled_out;          /* it has never worked, and there is no reason that it will */
    struct muster_error reason; /* for which it was last left; its code is 0 if it was not */
};

/* Describes the last link that came up. */
struct chosen_link {
    const struct transport *transport; /* NULL before the first */
    size_t candidate;
    struct pair_name pair;                /* that was asked for */
    struct link_port own_port, peer_port; /* as the link gave them */
};

struct link_choice {
    /* Set by the client's owner, along with the first members of `rails`. */
    const char *const
        *names; /* of the candidates, best first; at most TRANSPORT_COUNT, then NULL */
    transport_finder *find;
    transport_precheck *precheck; /* optional; not used if there is only one candidate */
    struct rails rails;
    int64_t connect_by;   /* when to stop trying for a first link */
    bool needs_gpu_reads; /* rules out the transports that cannot send from GPU memory */

    /* From the last login. */
    uint32_t withheld; /* the set of transports that the aggregator does not offer */
    int64_t lease_ms;

    struct candidate candidates[TRANSPORT_COUNT];
    size_t current;     /* the candidate that is in use, or being tried */
    uint32_t tries;     /* of its links that have failed, among `failures` */
    uint32_t failures;  /* of links, since the last one that made progress or had nothing to send */
    int64_t give_up_at; /* a lease after the first of `failures` */
    bool has_given_up;
    uint32_t missed; /* the set of candidates that were skipped as not on offer */

    struct chosen_link last;
    struct muster_error loss; /* the first failure of that link, or of one made in its place */
    uint64_t failovers;
    struct buffer notes;

    /* Trying for a better link than one that works. */
    bool is_moving;
    int64_t review_from;    /* no open before this time tries */
    uint32_t opens_to_skip; /* before the next try */
    uint32_t review_period; /* in opens; it doubles with each try */
    uint32_t unfit_period;  /* likewise, with each failover in a row from a pair that is unfit */
};

/* The current candidate's transport, or NULL if it has not been loaded. */
static inline const struct transport *choice_transport(const struct link_choice *choice)
{
    return choice->candidates[choice->current].transport;
}

/* Why better transports were not taken. The text changes with each link. */
static inline const char *choice_notes(const struct link_choice *choice)
{
    return choice->notes.size && !choice->notes.failed ? (const char *)choice->notes.data : "";
}

/* Takes note of a login. A search for a pair of ports that it interrupted begins again. */
void choice_on_login(struct link_choice *choice, const struct welcome *welcome);

/* Loads the current candidate for that control connection. Fails if it is not on offer, or this
 * worker cannot use it. */
int choice_load(struct link_choice *choice, int control, struct muster_error *error);

/* Takes the aggregator's ports for a current candidate that has no pair in hand, and chooses one.
 * Fails if there is none to try. */
int choice_take_ports(struct link_choice *choice, int control, const struct port_list *ports,
                      int64_t now, struct muster_error *error);

/* Takes note that a link failed, or could not be asked for, and chooses the next. Returns how long
 * to pause before it. `how` is PAIR_REFUSED unless more is known. If there is no next link, it sets
 * `has_given_up`. */
int64_t choice_on_failure(struct link_choice *choice, enum pair_failure how,
                          const struct muster_error *cause, int64_t now);

/* Takes note that the link is up. If that completes a failover, it counts it, describes it in
 * `failover`, and returns true. */
bool choice_on_link_up(struct link_choice *choice, const struct link *link, int64_t now,
                       struct muster_error *failover);

/* Takes note that the link has delivered rows, or has none to deliver. */
static inline void choice_on_progress(struct link_choice *choice)
{
    choice->failures = choice->tries = 0;
}

/* How long the next link may take to come up. */
int64_t choice_setup_limit_ms(const struct link_choice *choice, int64_t now);

/* The stall_watch interval for the link that is up, which is longer after a stall. It is 0 if no
 * other link could take a different path. */
int64_t choice_stall_interval_ms(const struct link_choice *choice);

/* What to do about a link that works. */
enum review { REVIEW_KEEP, REVIEW_NEEDS_PORTS, REVIEW_REPLACE };

/* Takes note that a dataset is being opened while a link is up, which is when a better link is
 * tried again. Each try in a row that finds none doubles the number of opens until the next. */
enum review choice_on_open(struct link_choice *choice, int control, int64_t now);

/* Goes on from REVIEW_NEEDS_PORTS. Returns whether to replace the link. */
bool choice_review_ports(struct link_choice *choice, int control, const struct port_list *ports,
                         int64_t now);

/* Prefers the NICs nearest the GPU at that PCI address from now on. Returns whether to replace the
 * link that is up, or being made. */
bool choice_set_gpu(struct link_choice *choice, const char *pci_address, int64_t now);

/* Fails with the reasons for which it has given up, and what the user can do. */
int choice_explain(struct link_choice *choice, struct muster_error *error);

void choice_free(struct link_choice *choice);

#endif
