/* What libworker itself may do with a result, beyond the public calls. */
#ifndef WORKER_API_RESULT_H
#define WORKER_API_RESULT_H

#include "worker/api/worker.h"

/* Adds a reference to the result, and returns the result. muster_result_free drops the reference.
 * An Arrow stream holds one, so that the caller may free the result first. */
muster_result *worker_result_reference(muster_result *result);

#endif
