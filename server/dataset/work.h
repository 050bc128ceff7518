/* One step of the slow work that a dataset has for the pool: loading its rows, or building a
 * result. The step takes a snapshot under the job's lock, runs with no lock, and reports by an
 * event. */
#ifndef SERVER_DATASET_WORK_H
#define SERVER_DATASET_WORK_H

#include "server/dataset/event.h"

struct dataset_work {
    /* Its type says which step this is, until dataset_end_work. */
    struct dataset_event event;
    uint64_t version;
    struct journal_file log;
    bool saves_summary;
    struct result_summary *saved_summary;
    struct muster_error error;
    struct muster_error damage; /* its message is empty unless a load has found any */
};

/* With the job's lock held: begins the next step. The dataset must have work. */
void dataset_begin_work(struct dataset *dataset, struct dataset_work *work);

/* With no lock held. */
void dataset_run_work(const struct dataset_spec *spec, struct dataset_work *work,
                      struct pool *pool);

/* With the job's lock held again: makes `work->event` ready to apply. Before it comes `damaged`,
 * which is a DAMAGED or a NONE. */
void dataset_end_work(const struct dataset *dataset, struct dataset_work *work,
                      struct dataset_event *damaged);

#endif
