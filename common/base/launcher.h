/* What the variables of torchrun, Open MPI and Slurm say about this process's job. */
#ifndef COMMON_BASE_LAUNCHER_H
#define COMMON_BASE_LAUNCHER_H

#include "common/base/error.h"

/* Reads the rank and the world size from MUSTER_RANK and MUSTER_WORLD_SIZE, or else from the
 * launcher's variables. With none of them, the process is rank 0 of 1. */
int launcher_read_rank(int32_t *rank, int32_t *world_size, struct muster_error *error);

/* Sets `out` to whether the job has several hosts. Returns false if no launcher's variables say. */
bool launcher_spans_hosts(bool *out);

#endif
