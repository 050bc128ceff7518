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

/* Picks the dataset's next load or build, and copies what that needs into `work`. It needs the
 * job's lock, and a dataset that has work. */
void dataset_begin_work(struct dataset *dataset, struct dataset_work *work);

/* Loads the rows or builds the result, and leaves the outcome in `work`. Call it with no lock
 * held. */
void dataset_run_work(const struct dataset_spec *spec, struct dataset_work *work,
                      struct pool *pool);

/* Turns the outcome of a load or build into `work->event`, ready to apply. Sets `damaged` to a
 * DAMAGED event if a load found new damage, and else to a NONE; apply that one first. It needs the
 * job's lock. */
void dataset_end_work(const struct dataset *dataset, struct dataset_work *work,
                      struct dataset_event *damaged);

#endif
