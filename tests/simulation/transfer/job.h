/* The job of a transfer run: ranks that each follow a small random program, and what they did. */
#ifndef TESTS_SIMULATION_TRANSFER_JOB_H
#define TESTS_SIMULATION_TRANSFER_JOB_H

#include "tests/simulation/rows.h"

enum { MAX_RANKS = 5, MAX_PASSES = 3, MAX_PUSHES = 12, ID_RANGE = 300 };

struct pushed {
    struct row rows[MAX_SIMULATED_PUSH_ROWS];
    size_t count;
    uint64_t end; /* in the stream */
};

/* What one rank did and saw in one pass. */
struct pass_record {
    struct pushed pushes[MAX_PUSHES];
    size_t push_count;
    bool finished;
    size_t synced_pushes; /* that came before an answered flush, result or close */
    bool finish_is_synced;
    bool has_result;
    bool complete;
    int64_t duplicates;
    struct buffer rows_read; /* struct row */
};

enum rank_stage {
    CONNECTING,
    OPENING,
    PUSHING,
    FLUSHING,
    WAITING,
    WAITING_PARTIAL,
    READING,
    DRAINING,
    SYNCING,
    GONE
};

/* A rank's number is its process's. */
struct rank {
    struct process *process;
    enum rank_stage stage;
    bool in_push;
    int64_t resumes_at;
    size_t pass;
    size_t pushes_left;
    struct request *request;
    int64_t result_rows;
    struct pass_record records[MAX_PASSES];
};

struct job_plan {
    struct rank ranks[MAX_RANKS];
    int rank_count;
    size_t pass_count;
    bool keyed[MAX_PASSES];
    bool flushes; /* if not, the first answer that waits for a sync is a result or a close */
    int victim;   /* the rank that has been killed, or -1 */
    uint64_t sync_answers; /* flushes, results and closes so far */
    bool has_lost_write;   /* from then on, a rank gives up at its first error */
    int lost_pass;         /* which must never be complete, or -1 */
};

extern struct job_plan plan;

/* run.c: lets one thing happen anywhere in the world. */
void transfer_step(void);

/* program.c: takes the rank's next step if it can. Returns false if it cannot. */
bool rank_step(struct rank *rank);

/* model.c: checks every result that a rank has read. */
void transfer_check_results(void);

/* power_cut.c: kills every rank and cuts the aggregator's power. Then checks that the journal has
 * all that an answered flush, result or close has covered. */
void transfer_check_power_cut(void);

#endif
