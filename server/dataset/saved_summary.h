/* A dataset's last outcome, kept in its journal so that admins see its state and its metrics after
 * a restart. It is only ever shown: a worker's answer is always computed from the rows. All of this
 * needs the aggregator's lock. */
#ifndef SERVER_DATASET_SAVED_SUMMARY_H
#define SERVER_DATASET_SAVED_SUMMARY_H

#include "server/dataset/result.h"

/* Call once the dataset has an outcome. If that cannot be written, a restart shows it as stored. */
void saved_summary_write(struct dataset *dataset);

int saved_summary_replay(struct dataset *dataset, struct codec *body, struct muster_error *error);

/* The dataset's outcome, else the one that is saved_summary, else NULL. */
static inline struct result_summary *outcome_to_show(const struct dataset *dataset)
{
    bool recalls = !dataset->outcome && !dataset->failure.code && dataset_is_closed(dataset);
    return recalls ? dataset->saved_summary : dataset->outcome;
}

#endif
