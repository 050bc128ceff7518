/* One generation of one pass: which ranks have joined it, their rows, and its result.
 *
 * It needs its job's lock, except where a member says otherwise. Its state is changed only by
 * dataset_apply, in state.h, as are the counts and results that the state follows from. */
#ifndef SERVER_DATASET_DATASET_H
#define SERVER_DATASET_DATASET_H

#include "server/base/lock.h"
#include "server/base/log.h"
#include "server/dataset/metric_list.h"
#include "server/dataset/promises.h"
#include "server/dataset/spec.h"
#include "server/dataset/summary.h"
#include "server/journal/write_back.h"
#include "server/launch/launch.h"
#include "server/store/store.h"

/* In the first two a dataset is open, and in the rest it is closed: no rank can add to it. A late
 * or replaced rank reopens any dataset that has not been removed. */
enum dataset_state {
    DATASET_OPEN,            /* ranks may still add rows */
    DATASET_FAILING,         /* some still may, but it cannot be completed */
    DATASET_SCORING,         /* its result is being built */
    DATASET_AWAITING_CLIENT, /* complete, with promised metrics still to come */
    DATASET_SEALED,          /* complete */
    DATASET_FAILED,          /* incomplete, conflicting or damaged; a partial result can be read */
    DATASET_BUILD_FAILED,    /* there was no memory for its result, or a disk error */
    DATASET_STORED,          /* its rows were not in memory when it closed, so it has no result */
    DATASET_REMOVED,         /* it lasts only until its last reference is dropped */
    DATASET_STATES
};

enum rows_location {
    ROWS_IN_MEMORY, /* in the store, though that may have mapped them from a file */
    ROWS_ON_DISK,   /* only in the journal or, with none, in the spill file */
    ROWS_LOADING,
    ROWS_DROPPED, /* gone for good */
};

/* Written under both the job's lock and the rows lock, so either will do to read. */
struct dataset_members {
    /* Indexed by rank, and NULL until that rank joins. The array goes when the rows are dropped. */
    struct participant **participants;
    uint32_t joined;
    uint32_t open;
    uint32_t lost;
    uint32_t overdue;          /* ranks that were past their join deadline at overdue_as_of */
    int64_t overdue_as_of;     /* this one needs the job's lock */
    int64_t first_finished_at; /* NEVER until a rank finishes; after a restart, that moment */
    int64_t extra_rank;        /* one that opened the dataset when it was full, or -1 */
    bool taken_over;           /* another launch has resumed it; this one needs the job's lock */
};

struct row_totals {
    int64_t count;   /* with duplicates */
    uint64_t bytes;  /* charged to the job */
    uint64_t digest; /* changes with the rows, and is the same after a restart */
};

struct dataset_rows {
    struct lock lock; /* the rows lock, which is all that a push takes */

    /* Written under both locks, so either will do to read. */
    enum rows_location location;
    struct store *store;          /* if they are ROWS_IN_MEMORY; its contents need the rows lock */
    struct spilled_rows *spilled; /* their copy, or NULL; this one needs the job's lock */
    int64_t expected;             /* -1 if unknown */
    struct buffer resumed_files;  /* uint64_t: the older files of rows that it depends on */
    char *damage;                 /* what is wrong with its files, or NULL */
    uint64_t dropped_from; /* the position of the first write that was lost and whose rows have been
                              dropped, or NO_FAILURE */
    char samples_digest[MAX_SAMPLES_DIGEST_BYTES + 1]; /* that ranks must agree on; "" if none */

    /* While a participant is open, these need the rows lock. */
    struct row_totals totals;
    struct journal_file log; /* its `id` never changes */

    struct traffic_meter traffic;
};

struct result;

struct dataset_results {
    uint64_t version; /* counts the membership events, each of which outdates a result */
    struct metric_list metrics;
    struct promise *promises;
    bool has_had_outcome; /* since its last join, it has closed or been sure to fail */

    struct result *whole;                 /* of this version, while the rows are in memory */
    struct result_summary *summary;       /* of this version, even after the rows have gone */
    struct result_summary *saved_summary; /* from before a restart, until there is a `summary` */
    struct result *resumed;               /* of the resumed rows alone, once that is asked for */

    bool wants_whole, wants_resumed; /* the pool is to build them */
    int failure_code;                /* of the last load or build, until it is asked for again */
    char *failure_message;           /* see dataset_failure_message */
    uint64_t failure_count;          /* lets a waiter tell a new failure from an old one */
};

struct dataset_retention {
    int64_t closed_at;      /* NEVER until the tick has seen it closed */
    int64_t loaded_until;   /* rows that were loaded from disk stay this long, if there is room */
    bool used;              /* since the tick last moved `loaded_until` */
    const char *removed_by; /* for messages, once it is DATASET_REMOVED */
};

struct dataset {
    /* These three never change, but that a dataset which its job no longer lists has no launch. */
    struct job_context *job;
    struct launch *launch;
    struct dataset_spec *spec;

    enum dataset_state state;
    struct dataset_members members;
    struct dataset_rows rows;
    struct dataset_results results;
    struct dataset_retention retention;
};

/* Sets up an open dataset that no rank has joined, with `log` as its journal file. It has no row
 * store yet: its rows count as being on disk, as a recovery needs. It takes over the reference to
 * `spec`. Call dataset_destroy even after a failure. */
int dataset_init(struct dataset *dataset, struct job_context *job, struct launch *launch,
                 struct dataset_spec *spec, struct journal_file log, struct muster_error *error);

/* Frees all that the dataset holds in memory. Its files stay. */
void dataset_destroy(struct dataset *dataset);

/* Frees the dataset's rows in memory, and the results assembled from them. The caller updates the
 * dataset's state. */
void dataset_unload_rows(struct dataset *dataset);
/* Frees the dataset's rows for good, with their results, its records of the ranks and its list of
 * metrics, and returns their bytes to the job's quota. The caller updates the dataset's state. */
void dataset_drop_rows(struct dataset *dataset);

/* Whether no rank can add rows to the dataset any more. */
static inline bool dataset_is_closed(const struct dataset *dataset)
{
    return dataset->state != DATASET_OPEN && dataset->state != DATASET_FAILING;
}

/* Whether fewer ranks have joined the dataset than it is for. */
static inline bool dataset_lacks_ranks(const struct dataset *dataset)
{
    return dataset->members.joined < dataset->spec->ranks;
}

/* How many ranks have not joined, and still may. */
static inline uint32_t dataset_ranks_that_may_join(const struct dataset *dataset)
{
    return dataset->spec->world_size - dataset->members.joined - dataset->members.overdue;
}

/* Whether the dataset is sure to be incomplete, unless a rank is replaced or comes late. */
static inline bool dataset_cannot_complete(const struct dataset *dataset)
{
    const struct dataset_members *members = &dataset->members;
    return members->lost || members->extra_rank >= 0 || dataset->rows.damage ||
           members->joined + dataset_ranks_that_may_join(dataset) < dataset->spec->ranks;
}

/* Whether loading the dataset's rows, or assembling one of its results, has been asked for and has
 * not ended. */
static inline bool dataset_has_work(const struct dataset *dataset)
{
    return dataset->rows.location == ROWS_LOADING || dataset->results.wants_whole ||
           dataset->results.wants_resumed;
}

/* Why the last load of the dataset's rows, or build of a result, has failed. */
static inline const char *dataset_failure_message(const struct dataset *dataset)
{
    const char *message = dataset->results.failure_message;
    return message ? message : "the aggregator has no memory to assemble the dataset";
}

/* Fails as the dataset's last load or build did, unless that has been asked for again. */
static inline int dataset_check_failure(const struct dataset *dataset, struct muster_error *error)
{
    int code = dataset->results.failure_code;
    return code ? FAIL(error, code, "%s", dataset_failure_message(dataset)) : 0;
}

/* Whether the dataset's rows can be loaded again if they leave memory. */
static inline bool dataset_has_rows_on_disk(const struct dataset *dataset)
{
    return dataset->job->journal || dataset->rows.spilled;
}

/* Whether the dataset may be evicted or removed: no rank can add to it, no loading or assembling is
 * pending, and no client has a metric still to deliver. */
static inline bool dataset_is_idle(const struct dataset *dataset)
{
    return dataset_is_closed(dataset) && !dataset_has_work(dataset) &&
           !promises_outstanding(dataset->results.promises);
}

/* What a log line about this dataset is tagged with: the event, job, name, step and generation. */
static inline struct log_topic dataset_log_topic(const struct dataset *dataset, const char *event)
{
    const struct dataset_spec *spec = dataset->spec;
    return (struct log_topic){event, dataset->job->name, spec->name, spec->step, spec->generation};
}

/* The count, bytes and digest of the dataset's rows so far. Takes the rows lock. */
struct row_totals dataset_read_totals(struct dataset *dataset);

/* Whether the journal's file of rows numbered `file` is the dataset's own, or holds rows that it
 * carried over from an earlier attempt. */
bool dataset_uses_rows_file(const struct dataset *dataset, uint64_t file);

#endif
