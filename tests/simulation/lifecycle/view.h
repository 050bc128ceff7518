/* What the model says that a reader should see of one dataset, at one moment. */
#ifndef TESTS_SIMULATION_LIFECYCLE_VIEW_H
#define TESTS_SIMULATION_LIFECYCLE_VIEW_H

#include "tests/simulation/lifecycle/model.h"

struct view {
    bool removed;
    bool rows_dropped;
    bool damaged;
    bool closed;
    bool cannot_complete;
    bool awaits_publish;
    bool has_metric; /* the one that every rank gives at its open */
    int code;        /* why a result is not complete, or 0 */
    int rows_version;
    int64_t expected_rows;
    int64_t duplicates;     /* which are all conflicts, since no two rows have one tag */
    uint32_t missing_ranks; /* a bit for each, as in the next */
    uint32_t pending_ranks;
    struct model_promise promise;
    struct row_list rows; /* as they are to be read */
};

void view_take(const struct model_dataset *dataset, struct view *out);

/* The same, of the rows that the dataset has resumed. */
void view_take_resumed(const struct model_dataset *dataset, struct view *out);

#endif
