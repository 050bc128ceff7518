#include "server/cli/forwarding.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/setting.h"
#include "common/transport/rdma_settings.h"
#include "server/cli/other_hosts.h"

#define FLAG "--export"
#define OPEN_MPI_LIST "OMPI_MCA_mca_base_env_list"

/* Appends `separator` and the name of each variable among `names`, which end in NULL, that is set
 * here and is not in `list` already. */
static void add_set_variables(const char *const *names, const char *list, char separator,
                              struct buffer *out)
{
    for (; *names; names++) {
        char listed[128];
        snprintf(listed, sizeof listed, "?(*%c)%s?([=%c]*)", separator, *names, separator);
        if (setting_variable(*names) && fnmatch(listed, list, FNM_EXTMATCH) != 0)
            buffer_printf(out, "%c%s", separator, *names);
    }
}

/* Appends the settings that say which networks a job may use, since a rank that lacked them would
 * use others. NCCL's are left alone: passing them on would change what NCCL does. */
static void add_network_settings(const char *list, char separator, struct buffer *out)
{
    static const char *const paths[] = {"MUSTER_TRANSPORT", "MUSTER_GPUDIRECT", NULL};
    add_set_variables(paths, list, separator, out);
    add_set_variables(rdma_variables, list, separator, out);
}

/* If `list`, a value of srun's --export, holds variables back, appends a wider one to `out` and
 * returns true. */
static bool widen_export(const char *list, struct buffer *out)
{
    if (fnmatch("?(*,)ALL?(,*)", list, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return false;
    buffer_printf(out, "MUSTER_ADDRESS,MUSTER_TOKEN,MUSTER_HTTP_ADDRESS");
    add_network_settings(list, ',', out);
    if (fnmatch("?(NONE|NIL)", list, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
        buffer_printf(out, ",%s", list);
    return true;
}

/* Whether a flag of srun, as of Slurm 26.05, has its value in the next argument. */
static bool takes_next_argument(const char *flag)
{
    static const char *const without_value[] = {
        "async",
        "bcast",
        "compress",
        "consolidate-segments",
        "contiguous",
        "disable-status",
        "exact",
        "exclusive",
        "external-launcher",
        "hold",
        "immediate",
        "interactive",
        "kill-on-bad-exit",
        "label",
        "multi-prog",
        "nice",
        "no-allocate",
        "no-kill",
        "oom-kill-step",
        "overcommit",
        "overlap",
        "oversubscribe",
        "parsable",
        "preserve-env",
        "propagate",
        "pty",
        "quiet",
        "quit-on-interrupt",
        "reboot",
        "resv-ports",
        "send-libs",
        "spread-job",
        "spread-segments",
        "stepmgr",
        "test-only",
        "unbuffered",
        "use-min-nodes",
        "verbose",
        "wait-for-children",
        "whole",
        "x11",
    };
    if (flag[1] != '-')
        return fnmatch("-*([EHOQXZlsuv])[!EHIKOQXZklsuv]", flag, FNM_EXTMATCH) == 0;
    if (strcmp(flag, "--wait") == 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(without_value); i++)
        if (strstr(without_value[i], flag + 2) == without_value[i]) /* it may be cut short */
            return false;
    return !strchr(flag, '=');
}

/* Returns the argument that has the value of srun's last --export, or NULL. */
static char **find_export(char **command)
{
    command = command_find_launcher(command, "srun");
    if (!command)
        return NULL;
    char **found = NULL;
    for (char **at = command + 1; *at && **at == '-' && strcmp(*at, "--") != 0; at++) {
        bool is_export = strcmp(*at, FLAG) == 0 || strncmp(*at, FLAG "=", strlen(FLAG "=")) == 0;
        if (takes_next_argument(*at) && !*++at)
            break;
        found = is_export ? at : found;
    }
    return found;
}

static void widen_export_flag(char **command, struct buffer *storage)
{
    char **argument = find_export(command);
    if (!argument)
        return;
    size_t prefix = strncmp(*argument, FLAG "=", strlen(FLAG "=")) == 0 ? strlen(FLAG "=") : 0;
    buffer_append(storage, *argument, prefix);
    if (widen_export(*argument + prefix, storage) && !storage->failed)
        *argument = (char *)buffer_text(storage);
}

static void widen_export_variable(const char *name)
{
    const char *list = getenv(name);
    struct buffer wider = {0};
    if (list && widen_export(list, &wider) && !wider.failed)
        setenv(name, buffer_text(&wider), 1);
    buffer_free(&wider);
}

/* Over ssh, Open MPI passes on only the variables in its list or in -x flags. It refuses to take
 * both, so this leaves alone a command that has -x, and a script, which might. */
static void widen_open_mpi_list(char **command)
{
    command = command_find_launcher(command, "@(mpirun|mpiexec|orterun)?(.openmpi)");
    if (!command || getenv(OPEN_MPI_LIST "_delimiter"))
        return;
    for (; *command; command++)
        if (fnmatch("?(-)-@(x|app)", *command, FNM_EXTMATCH) == 0)
            return;
    const char *list = getenv(OPEN_MPI_LIST);
    struct buffer wider = {0};
    buffer_printf(&wider, "MUSTER_ADDRESS;MUSTER_TOKEN");
    add_network_settings(list ? list : "", ';', &wider);
    if (list)
        buffer_printf(&wider, ";%s", list);
    if (!wider.failed)
        setenv(OPEN_MPI_LIST, buffer_text(&wider), 1);
    buffer_free(&wider);
}

void forwarding_arrange(char **command, bool uses_other_hosts, struct buffer *storage)
{
    widen_export_variable("SLURM_EXPORT_ENV"); /* which `sbatch --export` sets */
    widen_export_variable("SRUN_EXPORT_ENV");
    if (uses_other_hosts)
        widen_open_mpi_list(command);
    widen_export_flag(command, storage);
}
