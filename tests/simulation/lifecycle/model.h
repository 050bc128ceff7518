/* What the aggregator should know of one job, in the plainest form: no threads, journal or caches.
 *
 * Time is counted in periods. Actions take so little of it that no deadline passes within a period.
 * Between two, the run idles for long enough that every lease and short timeout ends. */
#ifndef TESTS_SIMULATION_LIFECYCLE_MODEL_H
#define TESTS_SIMULATION_LIFECYCLE_MODEL_H

#include "tests/simulation/rows.h"
#include "tests/simulation/server.h"

enum {
    MAX_PERIOD_MS = LEASE_MS / 4,
    IDLE_MS = 2 * LEASE_MS,
    /* A wait with this timeout ends in the next idle time, after the leases have. */
    SHORT_WAIT_MS = 3 * LEASE_MS / 2,
    /* With this --retain, a dataset that has closed outlasts one idle time and not two. */
    RETAIN_MS = 11 * LEASE_MS / 4,
};

enum {
    MAX_WORLD = 3,
    MAX_LAUNCHES = 6,
    MAX_DATASETS = 16,
    MAX_MEMBERS = 64,
    MAX_WORKER_HANDLES = 12,
    MAX_MEMBER_ROWS = 8,
    MAX_RESUMED_ROWS = 24,
    MAX_MODEL_ROWS = MAX_RESUMED_ROWS + MAX_WORLD * MAX_MEMBER_ROWS,
    LIFECYCLE_IDS = 6,
};

/* The rows of one push share all but the low byte of their tags. */
#define PUSH_OF_TAG(tag) ((tag) >> 8)

struct row_list {
    size_t count;
    struct row rows[MAX_MODEL_ROWS];
};

enum slot_state { SLOT_UNTAKEN, SLOT_CONNECTED, SLOT_LEFT, SLOT_LOST, SLOT_SILENT };

struct model_launch {
    char identity[16];
    bool named;        /* or else it is identified */
    bool ranks_return; /* a rank has come again after it had gone */
    uint32_t world_size;
    struct model_slot {
        enum slot_state state;
        int process_id;         /* of the last to come */
        int left_in;            /* a period */
        size_t datasets_before; /* that had been opened when it left */
    } slots[MAX_WORLD];
};

enum member_state { MEMBER_OPEN, MEMBER_FINISHED, MEMBER_LOST };

/* One process's part in a dataset. */
struct member {
    struct model_dataset *dataset;
    int process_id;
    uint32_t rank;
    enum member_state state;
    int loss_code;           /* what its own requests fail with, or 0 */
    bool lost_with_all_rows; /* it was lost for its EXPECT, and has not pushed since */
    struct row_list pushed;
};

/* What a rank gives when it opens a dataset. */
struct open_terms {
    const char *name;
    int64_t step;
    uint32_t ranks;
    int64_t expected_rows; /* or -1 */
    bool keyed;
    bool resume;
    bool conflicts_fail;
    bool short_join_timeout;
};

/* A dataset has at most one promised metric. */
struct model_promise {
    bool made;
    uint32_t rank;
    const struct member *owner; /* NULL once it is abandoned */
    bool published;
    double value;
};

struct model_dataset {
    struct open_terms terms;
    struct model_launch *launch;
    int64_t generation;
    uint32_t leader;
    int opened_in; /* a period */
    int closed_in; /* the period in which it first closed after its last join, or -1 */
    struct row_list resumed;
    struct member *members[MAX_WORLD];
    uint32_t overdue_ranks; /* a bit for each */
    struct model_promise promise;
    int rows_version;
    uint64_t evictable_versions; /* a bit, modulo 64, for each at which it was past --keep */
    bool has_extra_rank;
    bool has_had_outcome; /* since its last join */
    bool taken_over;      /* by another launch's resume */
    bool damaged;
    bool rows_dropped; /* by --keep, without a journal */
    bool removed;
};

enum model_handle_kind { OPENED, ATTACHED, RESULT, RESUMED_ROWS };

struct model_handle {
    uint32_t number; /* 0 if this entry is unused */
    enum model_handle_kind kind;
    struct model_dataset *dataset;
    int restarts_before;   /* that it was asked for */
    int queries;           /* that are under way on it */
    struct member *member; /* if it was opened */
    /* If it is a result. */
    struct row_list rows;
    int rows_version, last_rows_version; /* the range that these rows may be of */
    bool may_publish;                    /* it is complete, and of one version for certain */
};

/* A killed worker keeps its session until its lease ends. */
enum worker_state { WORKER_RUNNING, WORKER_KILLED, WORKER_ENDED };

/* A session of a rank, or of a reader. */
struct model_worker {
    struct process *process;
    enum worker_state state;
    struct model_launch *launch; /* NULL for a reader */
    uint32_t rank;
    int process_id;   /* the same if a process connects again after it has left */
    bool fell_silent; /* it was killed, and the aggregator still has its connection */
    bool gave_up;     /* it has left a dataset unfinished */
    uint32_t last_handle;
    struct model_handle handles[MAX_WORKER_HANDLES];
};

struct model {
    struct server_options options;
    int period;
    int64_t period_began_at;
    int restart_count; /* of those that the model has been told of */
    /* Each of these lists has the oldest first, and only grows. */
    struct model_launch launches[MAX_LAUNCHES];
    struct model_worker workers[MAX_PROCESSES];
    struct model_dataset datasets[MAX_DATASETS];
    struct member members[MAX_MEMBERS];
    size_t launch_count, worker_count, dataset_count, member_count;
};

extern struct model model;

/* ---- model_datasets.c ---- */

void row_list_append(struct row_list *list, const struct row *rows, size_t count);

/* Every stored row, in order of precedence. */
void model_stored_rows(const struct model_dataset *dataset, struct row_list *out);

uint32_t model_count_members(const struct model_dataset *dataset, enum member_state state);
uint32_t model_count_joined(const struct model_dataset *dataset);

/* Whether no rank can add to it, as things stand. */
bool model_is_closed(const struct model_dataset *dataset);

/* Whether a rank's fault, or damage, keeps it from being complete. */
bool model_cannot_complete(const struct model_dataset *dataset);

bool model_awaits_publish(const struct model_dataset *dataset);

/* Whether it may be removed, once no task is working on it. */
bool model_is_removable(const struct model_dataset *dataset);

/* Whether it is removable, and --keep newer datasets of its name have closed. */
bool model_is_past_keep(const struct model_dataset *dataset);

/* A NULL name, a step of -1 and a generation of 0 match any dataset that is not removed. */
bool model_matches(const struct model_dataset *dataset, const char *name, int64_t step,
                   int64_t generation);

/* The newest dataset that matches, or NULL. */
struct model_dataset *model_find(const char *name, int64_t step, int64_t generation);

/* The generation that this worker's open would join, or NULL if it would begin one. */
struct model_dataset *model_generation_to_join(const struct model_worker *worker,
                                               const struct open_terms *terms);

/* Marks the generations that another launch has resumed, and no others, as taken over. */
void model_find_takeovers(void);

/* Returns the code that the open must fail with, or 0 and the new member. */
int model_open(struct model_worker *worker, const struct open_terms *terms, struct member **out);

/* These three do nothing to a member that is no longer open. */
void model_lose(struct member *member, int loss_code);
void model_expect(struct member *member, int64_t rows);
void model_promise(struct member *member);

/* Abandons the promise that this member owns, if there is one. */
void model_abandon_promise(const struct member *member);

/* Returns the code that the publication must fail with, or 0. */
int model_publish(const struct model_handle *result, double value);

/* Whether the push with this tag was made to the dataset, even by a rank that has since been
 * replaced, or was resumed by it. */
bool model_stores_push(const struct model_dataset *dataset, int64_t tag);

/* The push with this tag is corrupt, in every generation that stores it. */
void model_damage_push(int64_t tag);

/* Nothing of the dataset's own file can be read. Its label still names it. */
void model_damage_all_records(struct model_dataset *dataset);

/* Works out which ranks are overdue, and notes the datasets that have closed in `period`. */
void model_review(int period);

/* Applies --keep and --retain. Returns whether that changed anything. */
bool model_apply_retention(void);

/* ---- model_workers.c ---- */

bool model_has_session(const struct model_launch *launch);

/* Whether the aggregator may have forgotten the launch: it has no session and no dataset, and is
 * not the newest. */
bool model_is_unused(const struct model_launch *launch);

/* How many of that rank's workers are in that state. */
size_t model_count_workers(const struct model_launch *launch, uint32_t rank,
                           enum worker_state state);

void model_add_rank(struct process *process, struct model_launch *launch, uint32_t rank,
                    int process_id);
void model_add_reader(struct process *process);

/* An unused entry of the worker's handles, or NULL. */
struct model_handle *model_unused_handle(struct model_worker *worker);

/* Whether any worker that still has its session has a handle on the dataset or its results. */
bool model_is_held(const struct model_dataset *dataset);

/* Whether the worker has a handle that opened that dataset. */
bool model_has_opened(const struct model_worker *worker, const struct model_dataset *dataset);

void model_release(struct model_worker *worker, struct model_handle *handle);

/* The worker has said goodbye or, if it was killed, its lease has ended. */
void model_end_session(struct model_worker *worker);

/* An idle time has passed. */
void model_next_period(void);

/* The aggregator has restarted from its journal. */
void model_restart(void);

#endif
