/* One generation of one pass: which ranks have joined it, their rows, and its result.
 * Everything here needs the aggregator's lock.
 *
 * It is settled when no rank is left that could add to it, and is then assembled, complete or not.
 * A late rank, or a new process in a named launch, can unsettle it again. */
#ifndef SERVER_CORE_DATASET_H
#define SERVER_CORE_DATASET_H

#include "server/core/launch.h"
#include "server/core/promises.h"
#include "server/metrics/metric.h"
#include "server/store/shard.h"

struct dataset {
    /* These never change. */
    struct dataset *next;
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
    uint32_t leader; /* the first rank to open it */
    int64_t opened_at;
    int64_t join_timeout_ms;

    int64_t expected_rows;
    struct metric_call *metrics[MAX_METRICS]; /* only ever added to */
    size_t metric_count;
    struct promise *promises;
    struct schema schema;
    int64_t rows;

    struct shard **shards; /* for each rank of the launch; NULL until it joins */
    uint32_t joined;
    uint32_t open;
    uint32_t lost;
    uint32_t overdue; /* ranks that had not joined at reviewed_at, and no longer could */
    int64_t reviewed_at;
    int64_t extra_rank; /* one that opened it when it was full, or -1 */

    uint64_t version; /* counts the changes that outdate a result */
    struct task assembly;
    bool assembling;
    struct result *result;              /* of this version, or NULL */
    struct muster_error assembly_error; /* why there is none, though it is settled */
};

/* Who opens a dataset. */
struct opener {
    struct aggregator *aggregator;
    struct job *job;
    struct launch *launch;
    uint32_t rank;
    const struct nonce *process;
};

/* A rank's nth open of a name and step joins the launch's nth generation of them.
 * The caller gets a reference to the shard. */
int dataset_open(const struct opener *opener, const struct open_request *request, int64_t now,
                 struct dataset **out, struct shard **shard, struct muster_error *error);

int dataset_find(const struct job *job, const struct attach_request *request, struct dataset **out,
                 struct muster_error *error);

int dataset_expect(struct dataset *dataset, int64_t rows, uint32_t rank,
                   struct muster_error *error);

/* Keeps the chunk, unless it fails. */
int dataset_append(struct dataset *dataset, struct shard *shard, struct chunk *chunk,
                   struct muster_error *error);

/* These two do nothing to a shard that is no longer open. */
void dataset_finish(struct dataset *dataset, struct shard *shard);
void dataset_lose(struct dataset *dataset, struct shard *shard, int fault, const char *fate);

/* Fails if the shard's rows are not all stored, with what its own rank should be told. */
int dataset_check_shard(const struct dataset *dataset, const struct shard *shard,
                        struct muster_error *error);

void datasets_free(struct dataset *newest);

/* seal.c */

bool dataset_is_settled(const struct dataset *dataset);

/* It cannot be completed as things stand. */
bool dataset_is_doomed(const struct dataset *dataset);

/* Call after ranks join, finish or are lost. It drops the result, and begins a new one if due. */
void dataset_changed(struct dataset *dataset);

void dataset_wake_waiters(const struct dataset *dataset);

/* Gives up on the ranks that are overdue. Returns when the next one will be. */
int64_t dataset_review(struct dataset *dataset, int64_t now);

/* roster.c */

/* Until when a rank that has not opened the dataset still may. */
int64_t roster_hope_ends_at(const struct dataset *dataset, uint32_t rank);

/* The ranks that have not finished. */
struct roster {
    struct buffer missing; /* int64_t: will not finish */
    struct buffer pending; /* int64_t: may yet */
    struct buffer text;    /* says so for a person; empty if all is well */
};

/* Fills in a zeroed roster. Returns false if there is no memory. */
bool roster_take(struct roster *roster, const struct dataset *dataset);
void roster_free(struct roster *roster);

#endif
