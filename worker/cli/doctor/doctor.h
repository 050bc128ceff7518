/* What the checks of `muster doctor` share. */
#ifndef WORKER_CLI_DOCTOR_DOCTOR_H
#define WORKER_CLI_DOCTOR_DOCTOR_H

#include <jansson.h>
#include <muster/worker.h>

#include "common/transport/ports.h"
#include "worker/cli/doctor/pair_trial.h"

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
    json_t *pairs; /* of {nic, aggregator_nic, status: reached|failed|untried, cause} */
    json_t *table; /* of {gpu, nic, distance, path, reaches} */
    const char *sysfs;
    struct rdma_settings settings;
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t port_count;
    const char *address;
    int64_t connect_timeout_ms;
    uint32_t on_offer; /* the set of the aggregator's transports */
    bool may_push;     /* the aggregator answers, and the token is for a doctor's job */
    bool verbs_works;  /* a round trip over verbs has succeeded */
};

/* Prints the finding of one check, or adds it to the JSON list. VERDICT_FAILED also sets
 * doctor->failed. `cure` says what the user should do, and is NULL only for VERDICT_OK. */
void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict, const char *cure,
                   const char *format, ...) PRINTF_LIKE(5);

/* Reports on the RDMA settings and ports, the limit on locked memory, and the transports that can
 * be loaded. Stores the settings and ports in `doctor`. */
void doctor_check_machine(struct doctor *doctor);

/* Reports whether logging in to the aggregator works. If the job's name begins with "doctor", it
 * also tries each pair of RDMA ports, pushes test data over each transport on offer, reads it back,
 * and reports that. It records in `doctor` whether pushing is allowed, and whether verbs works. */
void doctor_check_aggregator(struct doctor *doctor);

/* pairs.c */

/* A port as stats name it, "mlx5_0:1", and safe to print. */
struct port_name {
    char text[NIC_NAME_BYTES + 16];
};

struct port_name doctor_port_name(const char *nic, int number);

/* The aggregator's ports, and how to try one. No trial starts after `deadline`. */
struct pair_survey {
    const struct trial_target *target;
    const struct port_list *peers;
    int (*try_pair)(const struct trial_target *target, const struct rdma_port *own,
                    const struct listed_port *peer, struct muster_error *error);
    int64_t deadline;
};

/* Tries each of this host's usable ports with each of the aggregator's that is of its kind, adds
 * the outcomes to doctor->pairs, and reports on each port. */
void doctor_survey_pairs(struct doctor *doctor, const struct pair_survey *survey);

/* Asks the aggregator for its ports and surveys the pairs, if both ends have verbs. */
void doctor_check_pairs(struct doctor *doctor);

/* Records as reached the pair that a worker with these stats is linked over, if there is one. */
void doctor_note_link(struct doctor *doctor, const struct muster_stats *stats);

/* A new list of the names of the aggregator's ports that this host's port `nic` has reached. */
json_t *doctor_reached_from(const struct doctor *doctor, const char *nic);

/* table.c */

struct gpu_findings {
    int ordinal;
    char pci_address[32];
    char nic[sizeof(struct port_name)]; /* the port that a push from it went by, or "" */
    char path[32];                      /* that the push took, or "" */
};

/* Adds the GPU's row to the table, and reports the distance to its NIC: that of its push, else the
 * nearest that reaches the aggregator, else the nearest. */
void doctor_add_gpu(struct doctor *doctor, const struct gpu_findings *gpu);

/* Adds a row for each usable port that no GPU has, and gives each row the ports that it reaches. */
void doctor_finish_table(struct doctor *doctor);

/* Appends the finished table as text. */
void doctor_format_table(const struct doctor *doctor, struct buffer *out);

/* gpu.c */

/* Reports each GPU's support for GPUDirect, and whether data pushed from its memory comes back
 * intact. Call after doctor_check_aggregator, which finds out whether pushing is possible. */
void doctor_check_gpus(struct doctor *doctor);

/* round_trip.c */

/* The ROUND_TRIP_BYTES of test data that a round trip pushes, the same on every call. */
const uint8_t *round_trip_pattern(void);

/* Connects to the aggregator as a rank, pushes `data`, reads it back, and fails if it differs.
 * `data` must hold the bytes of round_trip_pattern(), and `flags` is MUSTER_DEVICE if it is on a
 * GPU, and else 0. A NULL `transport` lets libworker choose. A success gives the worker, which the
 * caller closes, and its `stats`. */
int round_trip_run(struct doctor *doctor, const char *transport, const void *data, uint32_t flags,
                   muster_worker **worker, struct muster_stats *stats, struct muster_error *error);

#endif
