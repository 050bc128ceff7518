/* What can happen to a dataset. An event is prepared first, which is where it can be refused, and
 * holds all the memory that applying it will need. Preparing needs the job's lock. */
#ifndef SERVER_DATASET_EVENT_H
#define SERVER_DATASET_EVENT_H

#include "server/dataset/dataset.h"

enum event_type {
    EVENT_NONE, /* a request that changes nothing */

    /* Membership events. Each outdates the result. */
    EVENT_JOINED,
    EVENT_REPLACED, /* a rank starts afresh: it is run again in a named launch, or repeats an open
                     */
    EVENT_FINISHED,
    EVENT_LOST,
    EVENT_OVERDUE, /* the number of ranks that are past their join deadline has changed */
    EVENT_EXTRA_RANK,
    EVENT_DAMAGED, /* its files are, for good */

    /* From clients. A push is no event: it changes no state, and takes only the rows lock. */
    EVENT_EXPECTED,
    EVENT_PROMISED,
    EVENT_PUBLISHED,
    EVENT_ABANDONED, /* a rank that had made promises has gone */

    /* Asking the pool for work, and its answers. */
    EVENT_ROWS_WANTED,
    EVENT_RESULT_WANTED,
    EVENT_RESUMED_WANTED,
    EVENT_LOADED,
    EVENT_BUILT,
    EVENT_RESUMED_BUILT,
    EVENT_BUILD_ERROR, /* of a load or either build */

    /* From retention. */
    EVENT_EVICT,
    EVENT_REMOVE,
    EVENT_TYPES
};

struct dataset_event {
    enum event_type type;
    uint32_t rank; /* that it is about, if any */
    /* FINISHED: the time. LOST, BUILD_ERROR: the status. OVERDUE, EXPECTED: the new count. */
    int64_t number;
    /* LOST: the reason. PROMISED: the name. BUILD_ERROR: the message. REMOVE: who removes it.
     * EXPECTED: the new digest of the samples, or NULL. */
    const char *text;
    const struct participant *owner; /* ABANDONED */
    struct join_record *join;        /* JOINED, REPLACED */
    struct muster_metric *metric;    /* PUBLISHED */
    bool drops_rows; /* DAMAGED: the writes from position `lost_from` on may be lost */
    uint64_t lost_from;
    bool is_for_good; /* EVICT: the rows are dropped, wherever they are */
    bool outdated; /* BUILT, BUILD_ERROR: the build was of an earlier version, so it is dropped */

    /* The event owns these, until dataset_apply takes them. */
    struct participant *participant; /* JOINED, REPLACED */
    struct metric_list metrics;      /* JOINED, REPLACED: the dataset's, with the rank's added */
    char *damage;                    /* DAMAGED */
    struct promise *promise;         /* PROMISED, PUBLISHED */
    struct store *store;             /* LOADED */
    struct result *result;           /* BUILT, RESUMED_BUILT */
    struct buffer summary_record;    /* BUILT: to be saved in the journal, if it is not empty */
};

/* Frees whatever the event still owns. */
void dataset_event_free(struct dataset_event *event);

/* Each of the following fills in `event`, unless it fails. */

/* Fills in `event` for a rank that opens the dataset: EVENT_JOINED, or EVENT_REPLACED if that rank
 * had opened it before and starts afresh. Fails if the dataset is damaged or full, or the rank's
 * options or metrics disagree with the other ranks'. */
int dataset_prepare_join(struct dataset *dataset, struct join_record *join,
                         struct dataset_event *event, struct muster_error *error);

/* Prepares the event that sets how many rows the dataset is to have, unless `rows` is -1, and the
 * digest of its samples, unless that is "": EXPECTED, or NONE if both are known already. Fails if
 * a different count or digest was given before. */
int dataset_prepare_expect(const struct dataset *dataset, uint32_t rank, int64_t rows,
                           const char *digest, struct dataset_event *event,
                           struct muster_error *error);

/* Prepares the PROMISED event, by which a rank undertakes to compute a metric itself. It takes the
 * place of any earlier promise of that name. */
int dataset_prepare_promise(struct dataset *dataset, const struct participant *owner,
                            const char *name, struct dataset_event *event,
                            struct muster_error *error);

/* Fills in `event` to store the value of a metric that a rank undertook to compute itself. It is
 * EVENT_NONE if the metric has a value for these rows already, since the first stands, or if the
 * dataset was removed. Fails if no rank undertook that metric. */
int dataset_prepare_publish(struct dataset *dataset, struct muster_metric *metric,
                            struct dataset_event *event, struct muster_error *error);

/* Fills in `event` to mark the dataset's journal as damaged, with `damage` as the description. It
 * is EVENT_NONE if the journal is marked so already. */
int dataset_prepare_damage(const struct dataset *dataset, const char *damage,
                           struct dataset_event *event, struct muster_error *error);

/* Fills in `event` to mark the dataset as damaged by a write that the disk has lost, and to drop
 * the rows that are in doubt. It is EVENT_NONE if there is no such write, or that has been done. */
int dataset_prepare_lost_write(const struct dataset *dataset, struct dataset_event *event,
                               struct muster_error *error);

/* Returns the position from which the disk may have lost the dataset's writes, with the cause in
 * `error`, or NO_FAILURE. */
uint64_t dataset_find_lost_write(const struct dataset *dataset, struct muster_error *error);

/* The reason for losing each participant that is open when a DAMAGED happens. */
#define LOSS_BY_DAMAGE "had it open when its journal was found damaged"
/* The reason for losing a participant that is open when a REPLACED happens. */
#define LOSS_BY_NEWER_PROCESS "was replaced by a newer process for its rank"
/* The reason for losing the participants of a launch that may be two runs. */
#define LOSS_BY_TWO_RUNS                                                                           \
    "may be of another run than the other ranks, since two processes have claimed one rank; set "  \
    "MUSTER_LAUNCH to a name that is new for each run"

/* Whether the rank has not joined, though the dataset has all the ranks that it is for. */
static inline bool dataset_is_full_without(const struct dataset *dataset, uint32_t rank)
{
    return !dataset_lacks_ranks(dataset) && !dataset->members.participants[rank];
}

#endif
