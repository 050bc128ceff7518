/* One generation of one pass: which ranks have joined it, their rows, and its result.
 * Everything here needs the aggregator's lock.
 *
 * It is closed when no rank is left that could add to it, and is then assembled, complete or not.
 * A late rank, or a new process in a named launch, can unsettle it again. */
#ifndef SERVER_DATASET_DATASET_H
#define SERVER_DATASET_DATASET_H

#include "server/base/log.h"
#include "server/dataset/promises.h"
#include "server/journal/records.h"
#include "server/launch/launch.h"
#include "server/store/store.h"

enum participant_state { PARTICIPANT_OPEN, PARTICIPANT_FINISHED, PARTICIPANT_LOST };

/* One rank's part in a dataset. */
struct participant {
    uint32_t references; /* from its dataset and its session */
    uint32_t rank;
    struct nonce process;
    struct nonce session;
    uint32_t handle;

    enum participant_state state;
    int loss_code;     /* what the rank itself is told if it is lost; 0 if it chose that */
    char *loss_reason; /* why it is lost, to follow "rank N "; may be NULL for want of memory */
    int64_t rows;
    struct stream_share share;
    struct frame_record *last_frame; /* in a recovery, if that left a push unfinished */
    struct worker_info *worker;      /* NULL if its worker had gone before a restart */
    struct flow flow;
};

/* What the pool can be asked to provide. */
enum want {
    WANT_ROWS = 1 << 0, /* in the store, from the journal */
    WANT_RESULT = 1 << 1,
    WANT_RESUMED = 1 << 2,
};

struct dataset {
    /* These never change. */
    struct aggregator *aggregator;
    struct job *job;
    struct launch *launch;
    char name[MAX_NAME_BYTES + 1];
    char title[MAX_NAME_BYTES + 64]; /* how messages name it */
    int64_t step;
    int64_t generation;
    struct key_spec key;
    uint32_t ranks;
    uint32_t on_conflict;
    bool resumed;
    uint32_t leader; /* the first rank to open it */
    int64_t opened_at;
    int64_t join_timeout_ms;

    struct dataset *next;
    _Atomic size_t references; /* from handles, pending_requests and results; the tick frees it */
    int64_t expected_rows;
    struct buffer metrics; /* each one's name and expression, ending in NUL; only ever added to */
    size_t metric_count;
    struct promise *promises;

    struct store *store; /* NULL if the rows are only in the journal, or are gone */
    int64_t rows;
    uint64_t bytes;       /* charged to the job */
    uint64_t rows_digest; /* changes with the rows, and is the same after a restart */
    struct flow flow;

    struct journal_file log;
    struct buffer resumed_files; /* uint64_t: the older files of rows that it depends on */
    bool replaying;              /* from its log, so nothing is written there */
    char *damage;                /* what is wrong with its journal, or NULL */

    struct participant *
        *participants; /* for each rank, NULL until it joins; NULL once the rows are gone */
    uint32_t joined;
    uint32_t open;
    uint32_t lost;
    uint32_t overdue; /* ranks that had not joined at reviewed_at, and no longer could */
    int64_t reviewed_at;
    int64_t first_finished_at; /* NEVER until a rank finishes; after a restart, that moment */
    int64_t extra_rank;        /* one that opened it when it was full, or -1 */

    uint64_t version; /* counts the changes that outdate a result */
    struct task task;
    bool busy;                      /* the task is queued or running */
    uint32_t wants;                 /* of the task */
    struct muster_error failure;    /* why the task could not provide them */
    struct result *result;          /* of this version, or NULL */
    struct result_summary *outcome; /* the part of that result which outlasts the rows */
    struct result_summary
        *saved_summary;  /* from before a restart, until there is one; see recall.h */
    struct result *kept; /* of the kept rows alone, once that has been asked for */

    int64_t closed_at;      /* NEVER until the tick has seen it so */
    int64_t loaded_until;   /* rows that were fetched from the journal stay at least this long */
    bool used;              /* since the tick last moved `loaded_until` */
    const char *removed_by; /* once it is no longer among its job's datasets */
};

/* Not a failure: the call is to be made again once the dataset that it names is no longer busy. */
enum { RETRY_AFTER_TASK = 1 };

/* It has no store, and is not among its job's datasets until it is enlisted. May return NULL. */
struct dataset *dataset_new(struct launch *launch, const struct open_request *terms,
                            int64_t generation, uint32_t leader, int64_t now);
void dataset_enlist(struct dataset *dataset);

/* The steps by which it goes: the rows leave memory; they are gone for good; it is freed. */
void dataset_unload(struct dataset *dataset);
void dataset_drop_rows(struct dataset *dataset);
void dataset_free(struct dataset *dataset);
void datasets_free(struct dataset *newest);

static inline struct dataset *dataset_reference(struct dataset *dataset)
{
    dataset->references++;
    return dataset;
}

/* Needs no lock, and accepts NULL. */
static inline void dataset_unreference(struct dataset *dataset)
{
    if (dataset)
        dataset->references--;
}

static inline bool dataset_is_named(const struct dataset *dataset, const char *name, int64_t step)
{
    return dataset->step == step && strcmp(dataset->name, name) == 0;
}

static inline struct log_topic dataset_topic(const struct dataset *dataset, const char *event)
{
    return (struct log_topic){event, dataset->job->name, dataset->name, dataset->step,
                              dataset->generation};
}

/* Whether some of its kept rows lie in that file. */
bool dataset_keeps_from(const struct dataset *dataset, uint64_t file);

void participant_unreference(struct participant *participant);
int participant_check_open(const struct participant *participant, struct muster_error *error);

/* An empty name, a step of -1 and a generation of 0 match any. */
bool dataset_matches(const struct dataset *dataset, const struct attach_request *request);

/* The newest that matches. */
int dataset_find(const struct job *job, const struct attach_request *request, struct dataset **out,
                 struct muster_error *error);

int dataset_check_expected(const struct dataset *dataset, int64_t rows, uint32_t rank,
                           struct muster_error *error);
int dataset_expect(struct dataset *dataset, int64_t rows, uint32_t rank,
                   struct muster_error *error);

/* Journals a frame, and keeps the chunk that it completes, if any, unless it fails. */
int dataset_append(struct dataset *dataset, struct participant *participant,
                   const struct frame_record *frame, struct chunk *chunk,
                   struct muster_error *error);

/* The bookkeeping for a frame, and for a kept chunk, which a recovery repeats. */
void dataset_count_frame(struct dataset *dataset, struct participant *participant,
                         const struct frame_record *frame);
int dataset_count_kept(struct dataset *dataset, const struct resumed_record *kept,
                       struct muster_error *error);

/* These two do nothing to a participant that is no longer open. */
void dataset_finish(struct dataset *dataset, struct participant *participant, int64_t now);
void dataset_lose(struct dataset *dataset, struct participant *participant, int loss_code,
                  const char *loss_reason);

/* Fails the dataset for good. What can still be read is there for a partial result, or a resume. */
int dataset_mark_damaged(struct dataset *dataset, const char *damage, struct muster_error *error);

/* Fails if the participant's rows are not all stored, with what its own rank should be told. */
int dataset_check_participant(const struct dataset *dataset, const struct participant *participant,
                              struct muster_error *error);

/* open.c */

struct session;

/* A rank's nth open of a name and step joins the launch's nth generation of them.
 * May return RETRY_AFTER_TASK. */
int dataset_open(struct session *session, const struct open_request *request, int64_t now,
                 struct dataset **out, struct muster_error *error);

/* Gives the rank a participant. */
int dataset_join(struct dataset *dataset, struct join_record *join, struct muster_error *error);

/* These add to, and step through, text in the form of `metrics`. */
void metric_spec_append(struct buffer *metrics, const struct muster_metric_spec *spec);
struct muster_metric_spec metric_spec_next(const uint8_t **at);

/* The expression of the metric of that name, or NULL. */
const char *dataset_metric(const struct dataset *dataset, const char *name);

/* seal.c */

bool dataset_is_closed(const struct dataset *dataset);

/* It cannot be completed as things stand. */
bool dataset_cannot_complete(const struct dataset *dataset);

/* Call after ranks join, finish or are lost. It drops the result, and begins a new one if due. */
void dataset_changed(struct dataset *dataset);

/* Sets the pool to work. Those who wait are woken when it is done. */
void dataset_want(struct dataset *dataset, enum want want);

/* Returns 0 if that is to hand, and RETRY_AFTER_TASK if it has been sent for. Fails if the rows are
 * gone. */
int dataset_need(struct dataset *dataset, enum want want, struct muster_error *error);

void dataset_wake_waiters(const struct dataset *dataset);

/* Gives up on the ranks that are overdue. Returns when the next one will be. */
int64_t dataset_review(struct dataset *dataset, int64_t now);

/* announce.c: these log and count a dataset's new outcome, or its `failure`. */
void announce_outcome(const struct dataset *dataset);
void announce_failure(const struct dataset *dataset);

/* load.c: fills the store from the journal, and condemns the dataset if that is damaged.
 * It lets go of the lock meanwhile, so the dataset must have no worker that can push. */
int dataset_load(struct dataset *dataset, struct muster_error *error);

/* unfinished.c */

/* Until when a rank that has not opened the dataset still may. */
int64_t rank_join_deadline(const struct dataset *dataset, uint32_t rank);

/* Why a rank has not opened the dataset, to follow "rank N ". */
const char *rank_describe_absence(const struct dataset *dataset, uint32_t rank);

/* The ranks that have not finished. */
struct unfinished_ranks {
    struct buffer missing; /* int64_t: will not finish */
    struct buffer pending; /* int64_t: may yet */
    struct buffer text;    /* says so for a person; empty if all is well */
};

/* Fills in a zeroed unfinished. Returns false if there is no memory. */
bool unfinished_ranks_take(struct unfinished_ranks *unfinished, const struct dataset *dataset);
void unfinished_ranks_free(struct unfinished_ranks *unfinished);

#endif
