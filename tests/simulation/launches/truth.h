/* What really happened in a run of launches, of which the aggregator is told only a part. */
#ifndef TESTS_SIMULATION_LAUNCHES_TRUTH_H
#define TESTS_SIMULATION_LAUNCHES_TRUTH_H

#include "tests/simulation/rows.h"

enum { MAX_RUNS = 5, MAX_RUN_RANKS = 3, MAX_RUN_PASSES = 3, MAX_PUSHES = 256 };

/* A rank's program: it logs in, opens, pushes and finishes each pass, and leaves. */
struct run_rank {
    enum { TO_LOG_IN, TO_OPEN, TO_FINISH, TO_LEAVE, ENDED } stage;
    bool has_logged_in; /* in any of its processes */
    /* Its process is still inside an open that got no answer, so no other can take over yet. */
    bool is_repeating_open;
    bool seems_to_have_come; /* since its run last had no rank running */
    int pass;
    struct process *process;
    struct hello hello;
    struct nonce opener;
    uint32_t opens; /* by this worker */
    uint32_t handle;
    struct opened opened;
};

/* One start of a program's ranks. */
struct run {
    enum launch_kind kind;
    char identity[16];
    uint32_t world_size;
    int passes;
    bool default_steps; /* or else every pass is step 0 */
    bool resume;
    int64_t join_timeout_ms;
    bool must_succeed;    /* nothing has happened that excuses a failure */
    bool is_scripted;     /* it is identified, and may be run again under that identity */
    bool has_fresh_death; /* a rank has been killed since one last logged in */
    struct run_rank ranks[MAX_RUN_RANKS];
};

/* One row. Its id is its index among the pushes. */
struct push {
    const struct run *run;
    int pass;
    uint32_t rank;
    bool alone; /* by a rank's child, to a dataset of its own */
    int64_t step, generation;
};

extern struct truth {
    struct run runs[MAX_RUNS];
    struct push pushes[MAX_PUSHES];
    size_t run_count, push_count;
} truth;

/* ---- ranks.c. Each returns false, having done nothing, if it is not possible. ---- */

/* Does the next thing in the rank's program. */
bool rank_advance(struct run *run, uint32_t rank);

bool rank_kill(struct run *run, uint32_t rank);

/* In a named launch: runs the rank's program again from its start. */
bool rank_retry(struct run *run, uint32_t rank);

/* In an identified launch: has a new process do the rank's remaining passes. */
bool rank_hand_over(struct run *run, uint32_t rank);

/* Has a child of rank 0 open the same name, alone. */
bool rank_fork(struct run *run, uint32_t rank);

/* Has the rank miss a lease, perhaps with an open unanswered, and log in again. */
bool rank_miss_lease(struct run *run, uint32_t rank);

/* ---- audit.c ---- */

/* Reads every dataset that has been pushed to, and checks the rows of the complete ones. `at_end`,
 * those of runs that must succeed must be complete. */
void audit_datasets(struct process *reader, bool at_end);

#endif
