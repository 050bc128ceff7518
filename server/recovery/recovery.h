/* The parts of aggregator_recover. They fail only for want of memory or of the disk: what is
 * damaged is left out, or condemned. Each may be given any bytes at all. */
#ifndef SERVER_RECOVERY_RECOVERY_H
#define SERVER_RECOVERY_RECOVERY_H

#include "server/job/session.h"

struct recovery {
    struct aggregator *aggregator;
    int64_t now;
    struct buffer datasets; /* struct dataset *, by the number of their files */
    bool met_nameless;      /* a dataset too damaged to be among them */
};

/* Whether a step failed through no loss_code of the journal's contents. */
static inline bool recovery_is_stuck(int status)
{
    return status == MUSTER_E_NO_MEMORY || status == MUSTER_E_SYSTEM;
}

/* Finds or adds the job that a record names, and its launch, which is NULL for a reader. */
int recovery_launch(struct recovery *recovery, const struct launch_record *record, struct job **job,
                    struct launch **launch, struct muster_error *error);

/* A recorded time on this process's clock, and not in its future. */
int64_t recovery_time(const struct recovery *recovery, int64_t recorded);

/* Notes that a process had a rank, unless the launch's own file has said which did. */
void recovery_rank_slot(struct recovery *recovery, struct launch *launch, uint32_t rank,
                        const struct nonce *process);

/* Returns NULL if there is none of that number. */
struct dataset *recovery_dataset(const struct recovery *recovery, uint64_t number);

/* replay_dataset.c: all but its rows. */
int replay_dataset(struct recovery *recovery, uint64_t number, bool has_label,
                   struct muster_error *error);

/* replay_session.c: call after every dataset, and the second once the open ones are loaded. */
int replay_session(struct recovery *recovery, struct file_id id, struct muster_error *error);
int replay_resume(struct session *session, struct muster_error *error);

#endif
