/* How far a dataset and its ranks have got, and who is holding it up. Every page, command and
 * series that says so has it from here. Everything here needs the job's lock. */
#ifndef SERVER_DATASET_PROGRESS_H
#define SERVER_DATASET_PROGRESS_H

#include "server/dataset/state.h"

extern const char *const phase_names[PHASES];

/* Returns the result summary that admins are shown for the dataset: the current one, or while that
 * has yet to be computed, any that was saved before a restart. May be NULL. */
struct result_summary *dataset_summary_to_show(const struct dataset *dataset);

/* The dataset's state as admins are shown it. */
enum phase dataset_phase(const struct dataset *dataset);

/* Those that hold a dataset up come first, the worst leading. */
enum rank_state {
    RANK_LOST,
    RANK_SILENT,
    RANK_NOT_CONNECTED,
    RANK_NOT_OPENED,
    RANK_PUSHING,
    RANK_FINISHED,
    RANK_NOT_NEEDED, /* the dataset has all its ranks without this one */
};

extern const char *const rank_state_names[RANK_NOT_NEEDED];

struct rank_progress {
    uint32_t rank;
    enum rank_state state;
    int64_t rows;
    const struct participant *participant; /* NULL if it has not opened the dataset */
    const struct worker_info *worker;      /* NULL if nothing is known of its worker */
    const char *problem;                   /* if it is lost; to follow "rank N " */
};

/* One rank's state and row count in the dataset, whose rows must not have been dropped. The caller
 * holds the job's lock and the dataset's rows lock. */
struct rank_progress rank_progress(const struct dataset *dataset, uint32_t rank, int64_t now);

/* Sets `out` to the progress of the rank that is delaying the dataset most. Returns false if the
 * dataset is closed, or no rank stands out. The caller holds the job's lock and the dataset's rows
 * lock. */
bool dataset_straggler(const struct dataset *dataset, int64_t now, struct rank_progress *out);

/* How long an open dataset has waited since its first rank finished, or 0 if none has. */
int64_t dataset_waited_ms(const struct dataset *dataset, int64_t now);

#endif
