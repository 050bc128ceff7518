/* Results and batches are counted, because an Arrow stream and its arrays may outlive them. */
#ifndef WORKER_API_RESULT_H
#define WORKER_API_RESULT_H

#include "worker/api/worker.h"

muster_result *result_reference(muster_result *result);
struct muster_batch *batch_reference(struct muster_batch *batch);

#endif
