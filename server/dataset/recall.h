/* A dataset's last outcome, kept in its journal so that admins see its state and its metrics after
 * a restart. It is only ever shown: a worker's answer is always computed from the rows. All of this
 * needs the aggregator's lock. */
#ifndef SERVER_DATASET_RECALL_H
#define SERVER_DATASET_RECALL_H

#include "server/dataset/result.h"

/* Call once the dataset has an outcome. If that cannot be written, a restart shows it as stored. */
void recall_record(struct dataset *dataset);

int recall_replay(struct dataset *dataset, struct codec *body, struct muster_error *error);

/* The dataset's outcome, else the one that is recalled, else NULL. */
static inline struct outcome *outcome_to_show(const struct dataset *dataset)
{
    bool recalls = !dataset->outcome && !dataset->failure.code && dataset_is_settled(dataset);
    return recalls ? dataset->recalled : dataset->outcome;
}

#endif
