/* Which commands make `muster run` listen beyond loopback. tests/install/system/slurm runs some. */
#include "server/cli/other_hosts.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/base.h"
#include "tests/support/c/expect.h"

#define ONE_NODE "SLURM_JOB_NODELIST=n1 SLURMD_NODENAME=n1"
#define TWO_NODES "SLURM_JOB_NODELIST=n[1-2] SLURMD_NODENAME=n1"

/* Files of the working directory, which is also the PATH. All are executable. */
static const char *const files[][2] = {
    {"ssh", ""},
    {"eval", ""},
    {"here", "# far\nlocalhost slots=2\n127.0.0.1:2\n"},
    {"there", "localhost\nfar slots=2\n"},
};

static const struct {
    bool expected;
    const char *command;
    const char *variables;
} cases[] = {
    {true, "srun ./eval", ""},
    {true, "env A=1 /opt/slurm/srun ./eval", ""},
    {true, "salloc -N 2 make", ""},
    {false, "./eval --launcher srun", ""},
    {false, "srun ./eval", ONE_NODE},
    {false, "make", ONE_NODE},
    {true, "make", TWO_NODES},
    {true, "make", "SLURM_JOB_NODELIST=n1"}, /* salloc's shell, on a login node */
    {true, "make", "SLURM_JOB_NODELIST=n1[0-1] SLURMD_NODENAME=n1"},
    {true, "make", ONE_NODE " SLURM_JOB_NODELIST_HET_GROUP_1=n2"},
    {true, "make", "PBS_NODEFILE=there"},
    {false, "make", "PBS_NODEFILE=here"},
    {false, "make", "PBS_NODEFILE=absent"},
    {false, "make", "HYDRA_HOST_FILE=there"},
    {true, "mpiexec.hydra ./eval", "HYDRA_HOST_FILE=there"},
    {false, "mpiexec.hydra -hosts localhost ./eval", "HYDRA_HOST_FILE=there"},
    {false, "mpirun -n 2 ./eval", ""},
    {false, "mpirun -H localhost:2 eval --host far", ""},
    {false, "mpirun -H", ""},
    {true, "mpirun --host=localhost:2,far:2 ./eval", ""},
    {true, "mpirun --mca plm_rsh_agent ssh --hostfile there ./eval", ""},
    {false, "mpirun --hostfile here ./eval", ""},
    {true, "mpiexec -launcher ssh -f pipe ./eval", ""},
    {false, "mpirun -n 2 ./eval --host far", ""},
};

static char directory[] = "/tmp/muster-other-hosts-XXXXXX";

static void make_files(void)
{
    TRUE(mkdtemp(directory) && chdir(directory) == 0 && mkfifo("pipe", 0700) == 0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        FILE *file = fopen(files[i][0], "we");
        TRUE(file && fputs(files[i][1], file) >= 0 && fclose(file) == 0);
        TRUE(chmod(files[i][0], 0700) == 0);
    }
}

static void remove_files(void)
{
    for (size_t i = 0; i < COUNT_OF(files); i++)
        unlink(files[i][0]);
    unlink("pipe");
    rmdir(directory);
}

Test(other_hosts, are_those_of_the_allocation_or_the_launcher)
{
    make_files();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char variables[256], line[256], *command[16] = {0};
        snprintf(variables, sizeof variables, "PATH=. %s", cases[i].variables);
        snprintf(line, sizeof line, "%s", cases[i].command);
        clearenv();
        for (char *rest = variables; rest && *rest;)
            putenv(strsep(&rest, " "));
        for (char *rest = line, **word = command; rest;)
            *word++ = strsep(&rest, " ");
        bool found = command_may_use_other_hosts(command);
        clearenv();
        if (found != cases[i].expected)
            fail_test(HERE, "%s %s gave %d", cases[i].variables, cases[i].command, found);
    }
    remove_files();
}
