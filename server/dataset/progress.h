/* How far a dataset and its ranks have got, and who is holding it up. Every page, command and
 * series that says so has it from here. Everything here needs the aggregator's lock. */
#ifndef SERVER_DATASET_PROGRESS_H
#define SERVER_DATASET_PROGRESS_H

#include "server/dataset/dataset.h"

enum phase { PHASE_OPEN, PHASE_SCORING, PHASE_SEALED, PHASE_FAILED, PHASE_STORED, PHASES };

extern const char *const phase_names[PHASES];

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

/* The dataset must still have its participants. */
struct rank_progress rank_progress(const struct dataset *dataset, uint32_t rank, int64_t now);

/* Gives false if the dataset is not open, or no rank stands out. */
bool dataset_straggler(const struct dataset *dataset, int64_t now, struct rank_progress *out);

/* How long an open dataset has waited since its first rank finished. */
int64_t dataset_waited_ms(const struct dataset *dataset, int64_t now);

#endif
