#include "common/base/launch_marks.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/process_stat.h"
#include "common/base/setting.h"
#include "common/base/slurm_step.h"

#define FNV_PRIME UINT64_C(0x100000001b3)

enum { MAX_ANCESTORS = 64 };

/* Together these tell one Slurm step from every other. Only a step has the last. */
static const char *const step_variables[] = {"SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT",
                                             "SLURM_JOB_ID", "SLURM_STEP_ID"};

/* Mixes bytes into `mark`, the FNV-1a hash that identifies one launch of a job. */
static void hash_bytes(struct launch_mark *mark, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        mark->hash = (mark->hash ^ ((const uint8_t *)bytes)[i]) * FNV_PRIME;
}

/* Mixes an environment variable's value, or "" if it is unset or blank, into the hash that
 * identifies a launch. Returns whether it has a value. */
static bool hash_variable(struct launch_mark *mark, const char *name)
{
    const char *value = setting_variable(name);
    hash_bytes(mark, value ? value : "", value ? strlen(value) + 1 : 1);
    return value != NULL;
}

bool mark_torchrun_attempt(struct launch_mark *mark)
{
    const char *file = setting_variable("TORCHELASTIC_ERROR_FILE");
    if (!file)
        return false;
    char path[PATH_MAX]; /* RANDOM/attempt_N/LOCAL_RANK/error.json */
    snprintf(path, sizeof path, "%s", file);
    const char *attempt = dirname(dirname(path));
    hash_bytes(mark, attempt, strlen(attempt));
    /* A restart for a change of membership keeps N, but makes the directory anew. */
    struct statx status;
    if (statx(AT_FDCWD, attempt, 0, STATX_BTIME, &status) == 0 && status.stx_mask & STATX_BTIME) {
        hash_bytes(mark, &status.stx_btime.tv_sec, sizeof status.stx_btime.tv_sec);
        hash_bytes(mark, &status.stx_btime.tv_nsec, sizeof status.stx_btime.tv_nsec);
    }
    return true;
}

bool mark_open_mpi_job(struct launch_mark *mark)
{
    /* The namespace comes from mpirun's host and pid, which repeat in containers. Open MPI 4 also
     * has a random key, and each host's server has a random port. */
    hash_variable(mark, "OMPI_MCA_orte_precondition_transports");
    if (mark->has_one_host)
        hash_variable(mark, "PMIX_SERVER_URI2");
    return mark_pmix_namespace(mark);
}

/* Finds hydra_pmi_proxy, through which MPICH's mpiexec starts a host's ranks, among this process's
 * ancestors, and fills in `proxy`. Returns its pid, or 0 if there is none. */
static pid_t find_hydra_proxy(struct process_stat *proxy)
{
    pid_t pid = getppid();
    for (int i = 0; i < MAX_ANCESTORS && process_stat_read(pid, proxy); i++) {
        if (strcmp(proxy->name, "hydra_pmi_proxy") == 0)
            return pid;
        pid = proxy->parent;
    }
    return 0;
}

/* Mixes a process's pid and start time, and the host's boot id, into the hash that identifies a
 * launch. Returns false if it cannot read the boot id. */
static bool hash_process(struct launch_mark *mark, pid_t pid, const struct process_stat *process)
{
    char boot[64];
    if (setting_read_file("/proc/sys/kernel/random/boot_id", "", boot, sizeof boot, NULL) != 0)
        return false;
    hash_bytes(mark, boot, strlen(boot));
    hash_bytes(mark, &pid, sizeof pid);
    hash_bytes(mark, &process->started_at, sizeof process->started_at);
    return true;
}

/* Mixes the Slurm step that a process was started in into the hash that identifies a launch.
 * Returns whether it has one. */
static bool hash_step_of(struct launch_mark *mark, pid_t pid)
{
    struct buffer variables = process_read_texts(pid, "environ");
    bool has_step = false;
    for (size_t i = 0; i < COUNT_OF(step_variables); i++) {
        has_step = false;
        FOR_EACH_TEXT (entry, &variables) {
            if (process_entry_value(entry, step_variables[i])) {
                hash_bytes(mark, entry, strlen(entry) + 1);
                has_step = true;
            }
        }
    }
    buffer_free(&variables);
    return has_step;
}

/* Only Intel's Hydra has an id in the environment. The others would give one over PMI_FD, but that
 * conversation belongs to MPI_Init. */
bool mark_hydra_run(struct launch_mark *mark)
{
    if (hash_variable(mark, "I_MPI_HYDRA_UUID"))
        return true;
    struct process_stat proxy, parent;
    pid_t pid = find_hydra_proxy(&proxy);
    if (!pid)
        return false;
    if (mark->has_one_host)
        return hash_process(mark, pid, &proxy);
    /* Under Slurm, each mpiexec starts its proxies as the tasks of one step. The ranks' own
     * variables may name another, since Hydra gives them those of mpiexec. */
    return process_stat_read(proxy.parent, &parent) && strcmp(parent.name, "slurmstepd") == 0 &&
           hash_step_of(mark, pid);
}

bool mark_jsrun_step(struct launch_mark *mark)
{
    hash_variable(mark, "LSB_JOBINDEX");
    hash_variable(mark, "LS_JOBPID"); /* a requeued job keeps its id */
    return hash_variable(mark, "LSB_JOBID") && mark_pmix_namespace(mark);
}

bool mark_pmix_namespace(struct launch_mark *mark)
{
    return hash_variable(mark, "PMIX_NAMESPACE");
}

bool mark_slurm_step(struct launch_mark *mark)
{
    if (slurm_step_is_inherited())
        return false;
    bool has_step = false;
    for (size_t i = 0; i < COUNT_OF(step_variables); i++)
        has_step = hash_variable(mark, step_variables[i]);
    return has_step && setting_variable("SLURM_JOB_ID");
}

bool mark_pals_application(struct launch_mark *mark)
{
    return hash_variable(mark, "PALS_APID");
}
