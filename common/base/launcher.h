/* What the variables of torchrun, Slurm and the MPI launchers say about this process's job. */
#ifndef COMMON_BASE_LAUNCHER_H
#define COMMON_BASE_LAUNCHER_H

#include "common/base/error.h"

/* Reads the rank and the world size from MUSTER_RANK and MUSTER_WORLD_SIZE, or else from the
 * launcher's variables. With none of them, the process is rank 0 of 1. Fails if only one of the two
 * is known. */
int launcher_read_rank(int32_t *rank, int32_t *world_size, struct muster_error *error);

/* Sets `out` to whether a job of `world_size` ranks has several hosts. Returns false if no
 * launcher's variables say. */
bool launcher_spans_hosts(int32_t world_size, bool *out);

enum { LAUNCH_ID_BYTES = 32 };

/* Writes to `out` a text that all the ranks of this launch of `world_size` ranks share, and no
 * other launch has. Returns false if their launcher offers none. */
bool launcher_identify_launch(int32_t world_size, char out[static LAUNCH_ID_BYTES]);

/* Writes to `out` a text that the ranks of one torchrun attempt on this host share, and no others
 * have. Returns false if there is none. */
bool launcher_identify_attempt(char out[static LAUNCH_ID_BYTES]);

/* Whether the launcher may restart the ranks by itself, as torchrun does. What started the launcher
 * then identifies no launch. */
bool launcher_restarts_ranks(void);

/* Whether this program was started as that rank by something that may start it again, such as a
 * script. It is false for a launcher's own child, and for a pool's worker, which is told its rank
 * only later. */
bool launcher_script_may_rerun(int32_t rank, int32_t world_size);

#endif
