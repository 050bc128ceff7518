/* For each launcher, the facts that tell one of its launches from every other. Each function hashes
 * them into `mark->hash`, and returns false if they are unavailable; the hash is then of no use. */
#ifndef COMMON_BASE_LAUNCH_MARKS_H
#define COMMON_BASE_LAUNCH_MARKS_H

#include <stdbool.h>
#include <stdint.h>

struct launch_mark {
    bool has_one_host; /* set by the caller: the ranks also share what only their host knows */
    uint64_t hash;     /* of the facts so far */
};

/* Adds the directory that this host's torchrun made for the attempt. */
bool mark_torchrun_attempt(struct launch_mark *mark);

/* Adds Open MPI's namespace, and what tells apart two runs that get the same one. */
bool mark_open_mpi_job(struct launch_mark *mark);

/* Adds what identifies one run of Hydra, which is the mpiexec of MPICH, Intel MPI and MVAPICH. */
bool mark_hydra_run(struct launch_mark *mark);

/* Adds LSF's job and jsrun's step. */
bool mark_jsrun_step(struct launch_mark *mark);

/* Adds the PMIx namespace. */
bool mark_pmix_namespace(struct launch_mark *mark);

/* Adds Slurm's cluster, job, restart count and step. Returns false in an interactive step too. */
bool mark_slurm_step(struct launch_mark *mark);

/* Adds the id that Cray PALS gave the application. */
bool mark_pals_application(struct launch_mark *mark);

#endif
