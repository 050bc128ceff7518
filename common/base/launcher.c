#include "common/base/launcher.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/launch_marks.h"
#include "common/base/limits.h"
#include "common/base/process_stat.h"
#include "common/base/setting.h"
#include "common/base/slurm_step.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)

/* The names of one launcher's variables. All but `rank` may be NULL. */
struct launcher {
    const char *name;
    const char *rank;
    const char *world_size;
    const char *ranks_on_host;
    const char *host_count;
    bool (*mark_launch)(struct launch_mark *mark);
};

enum { TORCHRUN, OPEN_MPI, MPIRUN_RSH, JSRUN, HYDRA, HYDRA_BY_PORT, PMIX, SLURM, PALS };

/* An inner launcher comes before one that may have started it: torchrun often runs under Slurm. */
static const struct launcher launchers[] = {
    [TORCHRUN] = {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
                  .mark_launch = mark_torchrun_attempt},
    [OPEN_MPI] = {"open-mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                  "OMPI_COMM_WORLD_LOCAL_SIZE", .mark_launch = mark_open_mpi_job},
    [MPIRUN_RSH] = {"mvapich", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                    "MV2_COMM_WORLD_LOCAL_SIZE"},
    [JSRUN] = {"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_SIZE",
               .mark_launch = mark_jsrun_step},
    /* Some setups of Slurm and Cray PALS give PMI_RANK and PMI_SIZE too. */
    [HYDRA] = {"hydra", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", .mark_launch = mark_hydra_run},
    [HYDRA_BY_PORT] = {"hydra", "PMI_ID", NULL, "MPI_LOCALNRANKS", .mark_launch = mark_hydra_run},
    [PMIX] = {"pmix", "PMIX_RANK", .mark_launch = mark_pmix_namespace},
    /* Unlike SLURM_NTASKS, this size is unset in the batch script itself, which is one process. */
    [SLURM] = {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
               .host_count = "SLURM_STEP_NUM_NODES", .mark_launch = mark_slurm_step},
    [PALS] = {"pals", "PALS_RANKID", NULL, "PALS_LOCAL_SIZE", .mark_launch = mark_pals_application},
};

static const struct launcher *const launchers_end = launchers + COUNT_OF(launchers);

/* The value of the environment variable `name`, or NULL if it is unset or blank, or `name` is
 * NULL. */
static const char *value_of(const char *name)
{
    return name ? setting_variable(name) : NULL;
}

/* Whether the environment variable `name` holds that number. False if `name` is NULL. */
static bool holds_number(const char *name, int64_t number)
{
    int64_t value;
    return value_of(name) && setting_integer(getenv(name), name, number, number, &value, NULL) == 0;
}

/* Whether the environment variable `name` has a value that begins with `prefix`. */
static bool begins_with(const char *name, const char *prefix)
{
    const char *value = value_of(name);
    return value && strncmp(value, prefix, strlen(prefix)) == 0;
}

/* Whether the launcher's variables come from a Slurm step whose tasks do not run this program. srun
 * also sets those of PMI or PALS, depending on --mpi, but never Hydra's count of a host's ranks. */
static bool is_of_inherited_step(const struct launcher *launcher)
{
    bool may_be_sruns = launcher == &launchers[SLURM] || launcher == &launchers[PALS] ||
                        (launcher == &launchers[HYDRA] && !value_of(launcher->ranks_on_host));
    return may_be_sruns && value_of(launcher->rank) && slurm_step_is_inherited();
}

/* Whether the launcher has given this process a rank. */
static bool has_given_rank(const struct launcher *launcher)
{
    /* PMIX_RANK is also set by srun, which has its own row, and by MPI_Init in a lone process. */
    if (launcher == &launchers[PMIX] &&
        (begins_with("PMIX_NAMESPACE", "slurm.pmix.") || begins_with("OMPI_MCA_ess", "singleton")))
        return false;
    return value_of(launcher->rank) && !is_of_inherited_step(launcher) &&
           (launcher != &launchers[SLURM] || value_of(launcher->world_size));
}

/* The launcher, such as torchrun or srun, whose variables give this process a rank, or NULL. Of
 * nested launchers it is the innermost. A RANK with no WORLD_SIZE counts last, since scripts copy
 * it from another launcher's variable. */
static const struct launcher *find_launcher(void)
{
    for (const struct launcher *at = launchers; at < launchers_end; at++)
        if (has_given_rank(at) && (at != &launchers[TORCHRUN] || value_of(at->world_size)))
            return at;
    return has_given_rank(&launchers[TORCHRUN]) ? &launchers[TORCHRUN] : NULL;
}

/* Sets `*rank` and `*size` to the names of the environment variables that hold this process's rank
 * and world size, or to NULL where there is none. MUSTER_RANK and MUSTER_WORLD_SIZE each override
 * the launcher's. Fails if only one of the two is found, unless it is a world size of 1. */
static int choose_variables(const char **rank, const char **size, struct muster_error *error)
{
    const struct launcher *launcher = find_launcher();
    *rank = launcher ? launcher->rank : NULL;
    *size = launcher && value_of(launcher->world_size) ? launcher->world_size : NULL;
    *rank = value_of("MUSTER_RANK") ? "MUSTER_RANK" : *rank;
    *size = value_of("MUSTER_WORLD_SIZE") ? "MUSTER_WORLD_SIZE" : *size;
    if (*rank && !*size)
        return FAIL(error, MUSTER_E_INVALID,
                    "%s makes this process one of a job's ranks, but nothing says of how many; set "
                    "%sWORLD_SIZE too, or pass rank and world_size",
                    *rank, strcmp(*rank, "RANK") == 0 ? "" : "MUSTER_");
    /* Lightning sets these two, and leaves the rank to torch.distributed. */
    if (!*size && value_of("LOCAL_RANK") && value_of("WORLD_SIZE"))
        *size = "WORLD_SIZE";
    if (!*rank && *size && !holds_number(*size, 1))
        return FAIL(error, MUSTER_E_INVALID,
                    "%s says that there are several ranks, but nothing says which this is; set "
                    "MUSTER_RANK too, or pass rank and world_size",
                    *size);
    return 0;
}

int launcher_read_rank(int32_t *rank, int32_t *world_size, struct muster_error *error)
{
    const char *rank_name, *size_name;
    TRY(choose_variables(&rank_name, &size_name, error));
    int64_t rank_value = 0;
    int64_t size_value = 1;
    if (size_name)
        TRY(setting_integer(getenv(size_name), size_name, 1, MAX_WORLD_SIZE, &size_value, error));
    if (rank_name)
        TRY(setting_integer(getenv(rank_name), rank_name, 0, size_value - 1, &rank_value, error));
    *rank = (int32_t)rank_value;
    *world_size = (int32_t)size_value;
    return 0;
}

/* Whether the launcher says that it has started all `world_size` ranks on this host. */
static bool has_one_host(const struct launcher *launcher, int32_t world_size)
{
    return holds_number(launcher->ranks_on_host, world_size) ||
           (holds_number(launcher->host_count, 1) &&
            holds_number(launcher->world_size, world_size));
}

/* Whether the launcher says that it has started processes on other hosts too. */
static bool has_several_hosts(const struct launcher *launcher)
{
    if (value_of(launcher->host_count))
        return !holds_number(launcher->host_count, 1);
    const char *all = value_of(launcher->world_size);
    const char *here = value_of(launcher->ranks_on_host);
    return all && here && strcmp(all, here) != 0;
}

bool launcher_spans_hosts(int32_t world_size, bool *out)
{
    for (const struct launcher *at = launchers; at < launchers_end; at++) {
        if (is_of_inherited_step(at))
            continue;
        *out = has_several_hosts(at);
        if (*out || has_one_host(at, world_size))
            return true;
    }
    return false;
}

bool launcher_restarts_ranks(void)
{
    return value_of("TORCHELASTIC_RESTART_COUNT") != NULL;
}

/* Writes "NAME-HASH" to `out`: the launcher's name, and a hash of what tells this launch from its
 * others. With `on_one_host`, all ranks are on this host, so facts local to it may be hashed too.
 * Returns false if nothing identifies the launch. */
static bool write_launch_id(const struct launcher *launcher, bool on_one_host,
                            char out[static LAUNCH_ID_BYTES])
{
    struct launch_mark mark = {on_one_host, FNV_BASIS};
    if (!launcher->mark_launch || !launcher->mark_launch(&mark))
        return false;
    snprintf(out, LAUNCH_ID_BYTES, "%s-%016" PRIx64, launcher->name, mark.hash);
    return true;
}

bool launcher_identify_attempt(char out[static LAUNCH_ID_BYTES])
{
    return write_launch_id(&launchers[TORCHRUN], true, out);
}

bool launcher_identify_launch(int32_t world_size, char out[static LAUNCH_ID_BYTES])
{
    const struct launcher *torchrun = &launchers[TORCHRUN];
    if (launcher_restarts_ranks())
        return value_of(torchrun->ranks_on_host) && !has_several_hosts(torchrun) &&
               launcher_identify_attempt(out);
    for (const struct launcher *at = torchrun + 1; at < launchers_end; at++) {
        if (!has_given_rank(at))
            continue;
        /* With another count, something inside this launcher has started the ranks. Their own
         * numbers are not compared, so that they all come to the same answer. */
        if (value_of(at->world_size) && !holds_number(at->world_size, world_size))
            return false;
        if (write_launch_id(at, has_one_host(at, world_size), out))
            return true;
    }
    return false;
}

/* Whether an entry of the environment is exactly "`name`=`number`". False if `name` is NULL. */
static bool is_assignment(const char *entry, const char *name, int32_t number)
{
    const char *value = process_entry_value(entry, name);
    if (!value)
        return false;
    char digits[16];
    snprintf(digits, sizeof digits, "%d", number);
    return strcmp(value, digits) == 0;
}

/* Whether the variables that a process was started with gave it that rank and world size. */
static bool gives_rank(const struct buffer *variables, int32_t rank, int32_t world_size)
{
    bool has_rank = false;
    bool has_size = false;
    FOR_EACH_TEXT (entry, variables) {
        has_rank |= is_assignment(entry, "MUSTER_RANK", rank);
        has_size |= is_assignment(entry, "MUSTER_WORLD_SIZE", world_size);
        for (const struct launcher *at = launchers; at < launchers_end; at++) {
            has_rank |= is_assignment(entry, at->rank, rank);
            has_size |= is_assignment(entry, at->world_size, world_size);
        }
    }
    return has_rank && has_size;
}

/* Whether an entry of the environment says which rank, or which launch, a process is part of. */
static bool places_process(const char *entry)
{
    static const char *const names[] = {
        "MUSTER_RANK",    "MUSTER_ADDRESS",         "MUSTER_LAUNCH", "SLURM_JOB_ID",
        "SLURM_STEP_ID",  "SLURM_TASK_PID",         "PALS_APID",     "PMI_FD",
        "PMIX_NAMESPACE", "TORCHELASTIC_ERROR_FILE"};
    bool places = false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        places |= process_entry_value(entry, names[i]) != NULL;
    for (const struct launcher *at = launchers; at < launchers_end; at++)
        places |= process_entry_value(entry, at->rank) != NULL;
    return places;
}

static bool has_entry(const struct buffer *variables, const char *wanted)
{
    FOR_EACH_TEXT (entry, variables)
        if (strcmp(entry, wanted) == 0)
            return true;
    return false;
}

bool launcher_shares_rank(pid_t pid, const struct buffer *own_variables, int32_t rank,
                          int32_t world_size)
{
    struct buffer variables = process_read_texts(pid, "environ");
    bool shares = gives_rank(&variables, rank, world_size);
    /* It may have fewer, since /proc does not show those that a shell has exported. */
    FOR_EACH_TEXT (entry, &variables)
        shares = shares && (!places_process(entry) || has_entry(own_variables, entry));
    buffer_free(&variables);
    return shares;
}

/* Whether this process's direct parent is `muster run`, or a Slurm or MPI launcher whose launch of
 * `world_size` ranks can be identified. Those start each rank only once. */
static bool is_launchers_child(int32_t world_size)
{
    static const char *const programs[] = {"slurmstepd", "hydra_pmi_proxy", "mpirun",  "mpiexec",
                                           "orterun",    "orted",           "prterun", "prted"};
    if (holds_number("MUSTER_STARTED_BY", getppid()))
        return true;
    if (launcher_restarts_ranks()) /* torchrun gives each process that it starts a new session */
        return getsid(0) == getpid();
    char identity[LAUNCH_ID_BYTES];
    struct process_stat parent;
    if (!launcher_identify_launch(world_size, identity) || !process_stat_read(getppid(), &parent))
        return false;
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        if (strncmp(parent.name, programs[i], strlen(programs[i])) == 0)
            return true;
    return false;
}

enum starter launcher_find_starter(int32_t rank, int32_t world_size)
{
    if (is_launchers_child(world_size))
        return STARTED_BY_LAUNCHER;
    struct buffer variables = process_read_texts(getpid(), "environ");
    bool had_rank = gives_rank(&variables, rank, world_size);
    buffer_free(&variables);
    return had_rank ? STARTED_BY_SCRIPT : STARTED_BY_POOL;
}
