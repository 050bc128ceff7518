/* Appends to the journal. Everything here needs the aggregator's lock. */
#ifndef SERVER_JOURNAL_RECORDS_H
#define SERVER_JOURNAL_RECORDS_H

#include "server/journal/format.h"
#include "server/journal/record.h"

struct dataset;
struct launch;
struct session;

/* A launch's and a session's records never fail a worker, so that a full disk can still be read
 * and cleared. If one cannot be written, the file goes, and a restart tells the worker so. */
void record_launch(struct launch *launch);
void record_rank_slot(struct launch *launch, uint32_t rank);
void record_session(struct session *session);
void record_in_session(struct session *session, uint32_t type, const void *body, size_t size);

/* A new dataset's first records: its terms, and the rows that it has kept. */
int record_dataset(struct dataset *dataset, const struct open_request *terms,
                   struct muster_error *error);

/* A copy of the first record in a file of its own, so that damage to either leaves a name. */
void record_label(const struct dataset *dataset, const struct open_request *terms);

int record_join(struct dataset *dataset, struct join_record *join, struct muster_error *error);
int record_in_dataset(struct dataset *dataset, uint32_t type, const void *body, size_t size,
                      struct muster_error *error);
int record_event(struct dataset *dataset, uint32_t type, struct event_record event,
                 struct muster_error *error);

#endif
