/* A thread that syncs a journal at intervals, so that no thread with a worker to answer has to. */
#ifndef SERVER_RUNTIME_SYNCER_H
#define SERVER_RUNTIME_SYNCER_H

#include "server/journal/journal.h"

struct syncer;

int syncer_start(struct journal *journal, int64_t interval_ms, struct syncer **out,
                 struct muster_error *error);

/* Accepts NULL. */
void syncer_stop(struct syncer *syncer);

#endif
