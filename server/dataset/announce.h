/* Tells the log and the counters what has happened to a dataset. */
#ifndef SERVER_DATASET_ANNOUNCE_H
#define SERVER_DATASET_ANNOUNCE_H

#include "server/dataset/event.h"

/* Logs and counts what has happened to a dataset. Call with the job's lock held, after
 * dataset_apply has returned EFFECT_ANNOUNCE for the event. */
void announce_event(const struct dataset *dataset, const struct dataset_event *event);

#endif
