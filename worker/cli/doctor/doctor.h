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

enum { TRIP_BYTES = 1 << 20 };

struct doctor {
    json_t *findings; /* NULL to print each as it comes */
    bool failed;
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t port_count;
    const char *address;
    bool may_push;    /* the aggregator answers, and the token is for a doctor's job */
    bool verbs_works; /* rows have gone over it */
};

/* `cure` is NULL only for VERDICT_OK. */
void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict, const char *cure,
                   const char *format, ...) PRINTF_LIKE(5);

void doctor_check_machine(struct doctor *doctor);
void doctor_check_aggregator(struct doctor *doctor);
void doctor_check_gpus(struct doctor *doctor);

/* TRIP_BYTES that are the same on every call. */
const uint8_t *trip_pattern(void);

/* Pushes a column that holds the pattern, reads it back and compares. `transport` may be NULL.
 * After a success the caller closes the worker. */
int trip_make(const struct doctor *doctor, const char *transport, const void *data, uint32_t flags,
              muster_worker **worker, struct muster_stats *stats, struct muster_error *error);

#endif
