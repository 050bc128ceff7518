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

/* Hashes into `mark` the path and creation time of the directory that this host's torchrun made for
 * its current attempt. Returns false if the environment names no such directory. */
bool mark_torchrun_attempt(struct launch_mark *mark);

/* Hashes into `mark` the variables that identify one run of Open MPI's mpirun: its PMIx namespace
 * and, since that can repeat, any random key or server port. Returns false with no namespace. */
bool mark_open_mpi_job(struct launch_mark *mark);

/* Hashes into `mark` what identifies one run of Hydra, the mpiexec of MPICH, Intel MPI and MVAPICH:
 * Intel's UUID, or else its proxy process if the job has one host, or else its Slurm step. Returns
 * false if there is none of those. */
bool mark_hydra_run(struct launch_mark *mark);

/* Hashes into `mark` the LSF job and the PMIx namespace, which identify one run of jsrun. Returns
 * false if either is missing from the environment. */
bool mark_jsrun_step(struct launch_mark *mark);

/* Hashes PMIX_NAMESPACE into `mark`, to identify a launch. Returns false if it is unset. */
bool mark_pmix_namespace(struct launch_mark *mark);

/* Hashes into `mark` Slurm's cluster, job, restart count and step, which identify one run of srun.
 * Returns false outside a step, and where its variables are only inherited, as at a prompt. */
bool mark_slurm_step(struct launch_mark *mark);

/* Hashes into `mark` the id that the Cray PALS launcher gave this run. Returns false if PALS_APID
 * is unset. */
bool mark_pals_application(struct launch_mark *mark);

#endif
