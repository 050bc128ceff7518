/* The requests that read a dataset, which stay under way while other actions go on. An answer must
 * fit the model at some moment between the request and the answer. */
#ifndef TESTS_SIMULATION_LIFECYCLE_QUERIES_H
#define TESTS_SIMULATION_LIFECYCLE_QUERIES_H

#include "tests/simulation/lifecycle/answers.h"

/* Sends the query. Returns false if too many are under way, or its worker holds too many handles.
 */
bool query_send(struct query query);

/* Call after each change of the model. */
void queries_note_model(void);

/* Call when nothing is in flight. Checks the answers that have come, and that none is overdue.
 * A query whose task was refused memory or the disk may be sent again; returns whether one was. */
bool queries_check(void);

bool queries_are_under_way(void);

/* Gives up the queries of a worker that is ending. */
void queries_cancel(const struct model_worker *worker);

/* Whether the request failed for a reason that a task, starved since that count, explains. */
bool failed_by_starved_task(const struct request *request, uint64_t starved_before);

#endif
