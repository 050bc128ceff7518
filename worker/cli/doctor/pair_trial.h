/* Asks an aggregator about its RDMA ports, and tries one pair of ports. libworker's interface has
 * no way to, so each call logs in with a client of its own. Threads may make calls at once. */
#ifndef WORKER_CLI_DOCTOR_PAIR_TRIAL_H
#define WORKER_CLI_DOCTOR_PAIR_TRIAL_H

#include "common/transport/ports.h"
#include "common/wire/protocol.h"

/* The aggregator to log in to. The token is the environment's. */
struct trial_target {
    const char *address;
    int64_t connect_timeout_ms;
    const struct rdma_settings *settings;
};

struct aggregator_ports {
    struct port_list list; /* whose texts lie in `reply`, and are not escaped */
    struct buffer reply;
};

/* Gets the aggregator's usable RDMA ports, as a reader. After a success the caller frees
 * `out->reply`. */
int pair_trial_list_ports(const struct trial_target *target, struct aggregator_ports *out,
                          struct muster_error *error);

/* Logs in as the one rank of a new launch, and fails, with the cause, unless a verbs link comes up
 * between those two ports. A pair that is silent takes about a second. It pushes nothing. */
int pair_trial_run(const struct trial_target *target, const struct rdma_port *own,
                   const struct listed_port *peer, struct muster_error *error);

#endif
