/* Tells a task of a Slurm step from a process that has merely inherited the step's variables. */
#ifndef COMMON_BASE_SLURM_STEP_H
#define COMMON_BASE_SLURM_STEP_H

#include <stdbool.h>

/* Whether the step's variables are of tasks that do not run this program. That is so for what is
 * typed at the prompt of `srun --pty bash`, whose other tasks have read the end of their input and
 * exited, and for a batch script that was submitted from inside a step. */
bool slurm_step_is_inherited(void);

#endif
