/* What the checks of `muster doctor` share. */
#ifndef WORKER_CLI_DOCTOR_DOCTOR_H
#define WORKER_CLI_DOCTOR_DOCTOR_H

#include <jansson.h>
#include <muster/worker.h>

#include "common/transport/ports.h"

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
    struct rdma_settings settings;
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t port_count;
    const char *address;
    uint32_t on_offer; /* the set of the aggregator's transports */
    bool may_push;     /* the aggregator answers, and the token is for a doctor's job */
    bool verbs_works;  /* a round trip over verbs has succeeded */
};

/* Prints the finding of one check, or adds it to the JSON list. VERDICT_FAILED also sets
 * doctor->failed. `cure` says what the user should do, and is NULL only for VERDICT_OK. */
void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict, const char *cure,
                   const char *format, ...) PRINTF_LIKE(5);

/* Reports on the RDMA ports, the limit on locked memory, and the transports that can be loaded.
 * Stores the ports in `doctor`. */
void doctor_check_machine(struct doctor *doctor);

/* Reports whether logging in to the aggregator works. If the job's name begins with "doctor", it
 * also pushes test data over each transport on offer, reads it back, and reports that. It records
 * in `doctor` whether pushing is allowed, and whether verbs works. */
void doctor_check_aggregator(struct doctor *doctor);

/* Reports each GPU's support for GPUDirect, and whether data pushed from its memory comes back
 * intact. Call after doctor_check_aggregator, which finds out whether pushing is possible. */
void doctor_check_gpus(struct doctor *doctor);

/* The ROUND_TRIP_BYTES of test data that a round trip pushes, the same on every call. */
const uint8_t *round_trip_pattern(void);

/* Connects to the aggregator as a rank, pushes `data`, reads it back, and fails if it differs.
 * `data` must hold the bytes of round_trip_pattern(), and `flags` is MUSTER_DEVICE if it is on a
 * GPU, and else 0. A NULL `transport` lets libworker choose. A success gives the worker, which the
 * caller closes, and its `stats`. */
int round_trip_run(const struct doctor *doctor, const char *transport, const void *data,
                   uint32_t flags, muster_worker **worker, struct muster_stats *stats,
                   struct muster_error *error);

#endif
