#include "server/cli/other_hosts.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/base.h"
#include "common/base/setting.h"

/* Whether `text` matches a pattern of the shell, which may have choices such as @(a|b). */
static bool matches(const char *text, const char *pattern)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

static bool is_program(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

/* Whether a shell would find a program of that name. */
static bool names_program(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name);
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        char path[PATH_MAX];
        int size = (int)strcspn(at, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", size, at, name) < PATH_MAX && is_program(path))
            return true;
        at += size;
    }
    return false;
}

/* Whether a host's name, which may be followed by a domain or a count of slots, is `own`. */
static bool is_named(const char *host, const char *own)
{
    size_t size = strcspn(host, ".:, \t\r\n");
    return own && size == strcspn(own, ".") && strncmp(host, own, size) == 0;
}

/* Whether a list of hosts, with commas or one on each line, has any but this one. */
static bool lists_other_host(const char *list)
{
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own);
    for (const char *at = list; *(at += strspn(at, ", \t\r\n"));) {
        if (*at != '#' && !is_named(at, own) && !is_named(at, getenv("SLURMD_NODENAME")) &&
            !is_named(at, "localhost") && !is_named(at, "127"))
            return true;
        at += strcspn(at, *at == '#' ? "\n" : ",\n");
    }
    return false;
}

/* As lists_other_host, for the file at `path`, which may be NULL. A pipe counts as such a list
 * unread, since what it holds is the launcher's. */
static bool file_lists_other_host(const char *path)
{
    struct stat facts;
    if (!path || stat(path, &facts) != 0)
        return false;
    if (!S_ISREG(facts.st_mode))
        return true;
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    for (char line[1024]; !found && fgets(line, sizeof line, file);)
        found = lists_other_host(line);
    fclose(file);
    return found;
}

/* Whether this process is in a scheduler's allocation that has a node other than this host. */
static bool allocation_has_other_host(void)
{
    const char *nodes = setting_variable("SLURM_JOB_NODELIST");
    return (nodes && lists_other_host(nodes)) ||
           setting_variable("SLURM_JOB_NODELIST_HET_GROUP_1") ||
           file_lists_other_host(getenv("PBS_NODEFILE")) ||
           file_lists_other_host(getenv("LSB_DJOB_HOSTFILE")) ||
           file_lists_other_host(getenv("PE_HOSTFILE"));
}

/* Whether an mpirun with those arguments is told of another host. Its flags end at the first
 * program that cannot be a flag's value, as the "ssh" of "--mca plm_rsh_agent ssh" is. */
static bool mpirun_names_other_host(char *const *arguments)
{
    bool has_hosts = false;
    int values = 0;
    for (char *const *at = arguments; *at; at++) {
        bool is_list = matches(*at, "?(-)-@(H|host|hosts)?(=*)");
        if (is_list || matches(*at, "?(-)-@(f|hostfile|machinefile|default-hostfile)?(=*)")) {
            const char *equals = strchr(*at, '=');
            const char *value = equals ? equals + 1 : *++at;
            if (!value)
                return false;
            if (is_list ? lists_other_host(value) : file_lists_other_host(value))
                return true;
            has_hosts = true;
            values = 0;
        } else if (**at == '-') {
            values = matches(*at, "*@(mca|env)") ? 2 : 1;
        } else if (values-- <= 0 && names_program(*at)) {
            break;
        }
    }
    return !has_hosts && (file_lists_other_host(getenv("HYDRA_HOST_FILE")) ||
                          file_lists_other_host(getenv("I_MPI_HYDRA_HOST_FILE")) ||
                          file_lists_other_host(getenv("OMPI_MCA_orte_default_hostfile")));
}

char **command_find_launcher(char **command, const char *pattern)
{
    bool is_wrapped = matches(basename(*command), "@(env|nice|nohup|salloc|stdbuf|time|timeout)");
    for (char **at = command; *at && (at == command || is_wrapped); at++)
        if (matches(basename(*at), pattern))
            return at;
    return NULL;
}

bool command_may_use_other_hosts(char **command)
{
    if (allocation_has_other_host() || command_find_launcher(command, "@(salloc|sbatch)"))
        return true;
    if (command_find_launcher(command, "srun"))
        return !setting_variable("SLURM_JOB_NODELIST"); /* then it makes an allocation */
    char **mpirun = command_find_launcher(
        command, "@(mpirun|mpiexec|mpirun_rsh|orterun|prterun)?(.hydra|.mpich|.openmpi)");
    return mpirun && mpirun_names_other_host(mpirun + 1);
}
