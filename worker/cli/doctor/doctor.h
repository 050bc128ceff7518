/* What the checks of `muster doctor` share. */
#ifndef WORKER_CLI_DOCTOR_DOCTOR_H
#define WORKER_CLI_DOCTOR_DOCTOR_H

#include <jansson.h>
#include <muster/worker.h>

#include "common/transport/topology.h"

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE,    /* absent, and Muster does without */
    VERDICT_WARNING, /* present, but slower or smaller than it could be */
    VERDICT_FAILED,  /* a worker would fail here */
};

enum { ROUND_TRIP_BYTES = 1 << 20 };

struct doctor {
    json_t *findings; /* the list for --json, or NULL to print each finding at once */
    bool failed;
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t port_count;
    const char *address;
    bool may_push;    /* the aggregator answers, and the token is for a doctor's job */
    bool verbs_works; /* a round trip over verbs has succeeded */
};

/* Prints the finding of one check, or adds it to the JSON list. VERDICT_FAILED also sets
 * doctor->failed. `cure` says what the user should do, and is NULL only for VERDICT_OK. */
void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict, const char *cure,
                   const char *format, ...) PRINTF_LIKE(5);

/* Reports on the RDMA ports, the limit on locked memory, and the transports that can be loaded.
 * Stores the ports in `doctor`. */
void doctor_check_machine(struct doctor *doctor);

/* Reports whether logging in works, and if the job's name begins with "doctor", on a round trip of
 * test rows over each transport. Sets `may_push` and `verbs_works`. */
void doctor_check_aggregator(struct doctor *doctor);

/* Reports on each GPU, and on a round trip from its memory. Call after doctor_check_aggregator. */
void doctor_check_gpus(struct doctor *doctor);

/* The ROUND_TRIP_BYTES of test data that a round trip pushes, the same on every call. */
const uint8_t *round_trip_pattern(void);

/* Connects as a rank, pushes `data`, which holds round_trip_pattern, reads it back, and fails if it
 * differs. `flags` are the column's: MUSTER_DEVICE or 0. A NULL `transport` lets libworker choose.
 * A success gives the worker, which the caller closes, and its `stats`. */
int round_trip_run(const struct doctor *doctor, const char *transport, const void *data,
                   uint32_t flags, muster_worker **worker, struct muster_stats *stats,
                   struct muster_error *error);

#endif
