/* What the variables of torchrun, Slurm and the MPI launchers say about this process's job. */
#ifndef COMMON_BASE_LAUNCHER_H
#define COMMON_BASE_LAUNCHER_H

#include <sys/types.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Reads the rank and the world size from MUSTER_RANK and MUSTER_WORLD_SIZE, or else from the
 * launcher's variables. With none of them, or just a world size of 1, the process is rank 0 of 1.
 * Otherwise it fails if only one of the two is known, or a value is not a number in range. */
int launcher_read_rank(int32_t *rank, int32_t *world_size, struct muster_error *error);

/* Sets `out` to whether a job of `world_size` ranks has several hosts. Returns false if no
 * launcher's variables say. */
bool launcher_spans_hosts(int32_t world_size, bool *out);

enum { LAUNCH_ID_BYTES = 32 };

/* Writes to `out` "LAUNCHER-HASH", which all the ranks of this launch of `world_size` ranks share,
 * and no other launch has. Returns false if their launcher offers none. */
bool launcher_identify_launch(int32_t world_size, char out[static LAUNCH_ID_BYTES]);

/* Writes to `out` a text that the ranks of one torchrun attempt on this host share, and no others
 * have. Returns false if there is none. */
bool launcher_identify_attempt(char out[static LAUNCH_ID_BYTES]);

/* Whether this process runs under torchrun, which may restart the ranks by itself. An outer
 * launcher's id, such as Slurm's step, may then cover several launches. */
bool launcher_restarts_ranks(void);

/* What has started a rank's process, which says what a second process of that rank would be. These
 * numbers are in the protocol. */
enum starter {
    STARTED_BY_LAUNCHER, /* which starts each rank once */
    STARTED_BY_SCRIPT,   /* which may run its ranks again, from their start */
    STARTED_BY_POOL,     /* whose workers learn their ranks later, and go on from each other */
};

/* Works out what started this process, which has that rank: a launcher, if that is the parent;
 * else a script, if the process's initial environment had the rank and world size; else a
 * pool of workers. */
enum starter launcher_find_starter(int32_t rank, int32_t world_size);

/* Whether the process `pid` was started as that rank, and in the same launch, as one that was
 * started with `own_variables`, which are as process_read_texts gives them. */
bool launcher_shares_rank(pid_t pid, const struct buffer *own_variables, int32_t rank,
                          int32_t world_size);

#endif
