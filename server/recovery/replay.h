/* What the steps of a recovery share. Each step may be given any bytes at all. It fails only for
 * want of memory or of the disk: what is damaged is left out, or marked as damaged.
 *
 * No other thread uses a job until some dataset's rows are loaded, so the replays take no job's
 * lock. */
#ifndef SERVER_RECOVERY_REPLAY_H
#define SERVER_RECOVERY_REPLAY_H

#include "server/job/session.h"

struct recovery {
    struct aggregator *aggregator;
    int64_t now;
    struct buffer datasets; /* struct dataset_entry *, in order of the numbers of their files */
    bool has_unreadable_dataset; /* one too damaged to be among them */
};

/* Whether an error code from the recovery means a lack of memory or a disk error, and not that the
 * journal's contents are bad. */
static inline bool is_resource_failure(int status)
{
    return status == MUSTER_E_NO_MEMORY || status == MUSTER_E_SYSTEM;
}

/* How many datasets have been recovered so far. */
static inline size_t recovery_dataset_count(const struct recovery *recovery)
{
    return recovery->datasets.size / sizeof(struct dataset_entry *);
}

/* The recovered dataset at that index, in order of the numbers of their files. */
static inline struct dataset_entry *recovery_dataset_at(const struct recovery *recovery,
                                                        size_t index)
{
    return ((struct dataset_entry **)recovery->datasets.data)[index];
}

/* The dataset whose file has that number, or NULL. */
struct dataset_entry *recovery_find_dataset(const struct recovery *recovery, uint64_t number);

/* Sets `job` and `launch` to those that a journal record names, adding them if they are new.
 * `launch` is NULL if the record is of a client with no rank. Fails if the record is invalid, or
 * there is no memory. */
int recovery_find_launch(struct recovery *recovery, const struct launch_record *record,
                         struct job **job, struct launch **launch, struct muster_error *error);

/* Converts a time from the journal, in ms since 1970, to this process's clock, and no later than
 * now. */
int64_t recovery_local_time(const struct recovery *recovery, int64_t recorded);

/* Notes that `process` has had a rank of the launch, in case the launch's own file is lost. */
int recovery_fill_rank_slot(struct recovery *recovery, struct launch *launch, uint32_t rank,
                            const struct nonce *process, struct muster_error *error);

/* Rebuilds a launch, and what has become of each of its ranks, from the journal file `id`. A file
 * that describes no valid launch is removed. */
int replay_launch(struct recovery *recovery, struct file_id id, struct muster_error *error);

/* Rebuilds all but the rows of the dataset whose journal file has that number, and adds it to the
 * recovery's list. `has_label` says that there is a file with a spare copy of its first record. The
 * files of a dataset that was removed, or that no rank opened, are deleted instead. */
int replay_dataset(struct recovery *recovery, uint64_t number, bool has_label,
                   struct muster_error *error);

/* Rebuilds a session and its handles from the journal file `id`, or removes that file if the
 * session had ended or cannot go on. Call it after every dataset is replayed. */
int replay_session(struct recovery *recovery, struct file_id id, struct muster_error *error);

/* Readies a recovered session for its worker's return, including any push that was half received.
 * Call it once the open datasets are loaded. It takes the job's lock. */
int resume_session(struct session *session, struct muster_error *error);

#endif
