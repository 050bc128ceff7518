/* What libworker itself may do with a result, beyond the public calls. */
#ifndef WORKER_API_RESULT_H
#define WORKER_API_RESULT_H

#include "worker/api/worker.h"

/* Adds a reference, which muster_result_free drops, so that a stream can outlive its result. */
muster_result *worker_result_reference(muster_result *result);

#endif
