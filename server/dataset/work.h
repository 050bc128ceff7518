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
    struct spilled_rows *spilled; /* to load the rows from, if there is no journal */
    bool saves_summary;
    struct result_summary *saved_summary;
    struct muster_error error;
    struct muster_error damage; /* its message is empty unless a load has found any */
};

/* Picks the dataset's next background step, which is to load its rows or to assemble a result, and
 * copies what that needs into `work`. Such a step must be pending. It needs the job's lock. */
void dataset_begin_work(struct dataset *dataset, struct dataset_work *work);

/* Does the background step that dataset_begin_work put in `work`: loads a dataset's rows from the
 * journal, or assembles its result. Leaves the outcome in `work`. Call it with no lock held. */
void dataset_run_work(const struct dataset_spec *spec, struct dataset_work *work,
                      struct pool *pool);

/* Turns the outcome of loading a dataset's rows or assembling its result into `work->event`, for
 * the caller to apply. Sets `damaged` to an event to apply first: EVENT_DAMAGED if the load found
 * new damage in the journal, and else EVENT_NONE. It needs the job's lock. */
void dataset_end_work(const struct dataset *dataset, struct dataset_work *work,
                      struct dataset_event *damaged);

/* Copying a closed dataset's rows to the spill file. It changes no state, so it is no event. */
struct dataset_spill {
    struct store *store;
    uint64_t digest;
    uint64_t dropped_from; /* see struct dataset_rows */
    struct buffer chunks;  /* struct stored_chunk: a copy, since a late rank may add to the store */
    struct spilled_rows *spilled;
};

/* Notes in `spill` the rows of a closed dataset, which must be in memory. Needs the job's lock. */
void dataset_begin_spill(const struct dataset *dataset, struct dataset_spill *spill);

/* Writes the rows that dataset_begin_spill noted to the file. Call it with no lock held. */
int dataset_run_spill(struct dataset_spill *spill, struct spill_file *file,
                      struct muster_error *error);

/* Gives the dataset the copy that was written, if there is one and its rows are still the same.
 * Frees the rest of `spill`. Needs the job's lock. */
void dataset_end_spill(struct dataset *dataset, struct dataset_spill *spill);

#endif
