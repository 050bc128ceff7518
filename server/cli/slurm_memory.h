/* The memory that Slurm has given a job. Many clusters enforce it with no control group. */
#ifndef SERVER_CLI_SLURM_MEMORY_H
#define SERVER_CLI_SLURM_MEMORY_H

#include <stdint.h>

/* The bytes that this process's job or step has on this node. UINT64_MAX if Slurm's variables give
 * no figure, or this is no node of the job, as in salloc's shell on a login node. */
uint64_t slurm_memory_limit(void);

#endif
