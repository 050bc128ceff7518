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
    {"srun", ""},
    {"ssh", ""},
    {"nproc", ""},
    {"eval", ""},
    {"launch", "#!/bin/sh\nfor seed in 1 2; do out=$(srun ./eval); done"},
    {"outer.sh", "bash \"$here/inner.sh\""},
    {"inner.sh", "mpirun -n $(nproc) -x A=1 \\\n  --host \"$hosts\" ./eval"},
    {"local.sh", "# srun ./eval\n./local.sh # or srun\nmpirun -n 2 ./absent\ncurl -H 'Accept: a'"},
    {"driver.py", "run([\n  'mpirun',\n  '-H',\n  'far',\n])"},
    {"eval.py", "'''Start it with srun, or with outer.sh.'''"},
    {"here", "# far\nlocalhost slots=2\n127.0.0.1:2\n"},
    {"there", "localhost\nfar slots=2\n"},
};

static const struct {
    bool expected;
    const char *command;
    const char *variables;
} cases[] = {
    {true, "srun ./eval", ""},
    {false, "srun ./eval", "PATH=/nowhere"},
    {true, "env A=1 /opt/slurm/srun ./eval", TWO_NODES},
    {false, "srun ./eval", ONE_NODE},
    {true, "srun ./eval", "SLURM_JOB_NODELIST=n1"}, /* salloc's shell, on a login node */
    {true, "srun ./eval", "SLURM_JOB_NODELIST=n1[0-1] SLURMD_NODENAME=n1"},
    {true, "srun ./eval", ONE_NODE " SLURM_JOB_NODELIST_HET_GROUP_1=n2"},
    {false, "./eval", TWO_NODES},
    {false, "python eval.py", TWO_NODES},
    {true, "python driver.py", ""},
    {true, "launch", ""},
    {true, "bash outer.sh", ""},
    {false, "./local.sh", ""},
    {false, "bash pipe.sh", ""},
    {false, "mpirun -n 2 ./eval", ""},
    {false, "mpirun -n 2 ./eval", ONE_NODE},
    {true, "mpirun -n 2 ./eval", TWO_NODES},
    {true, "mpiexec.hydra ./eval", "PBS_NODEFILE=there"},
    {false, "mpiexec.hydra ./eval", "PBS_NODEFILE=here"},
    {false, "mpirun -H localhost:2 ./eval", TWO_NODES},
    {true, "mpirun --host=localhost:2,far:2 ./eval", ""},
    {true, "mpirun --mca plm_rsh_agent ssh --hostfile there ./eval", ""},
    {false, "mpirun --hostfile here ./eval", ""},
    {true, "mpiexec -launcher ssh -f unwritten ./eval", ""},
    {false, "mpirun -n 2 ./eval --host far", ""},
};

static char directory[] = "/tmp/muster-other-hosts-XXXXXX";

static void make_files(void)
{
    TRUE(mkdtemp(directory) && chdir(directory) == 0 && mkfifo("pipe.sh", 0700) == 0);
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
    unlink("pipe.sh");
    rmdir(directory);
}

Test(other_hosts, are_used_only_by_a_launcher_that_has_some, .init = make_files,
     .fini = remove_files)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char variables[256], line[256], *command[16] = {0};
        snprintf(variables, sizeof variables, "PATH=. %s", cases[i].variables);
        snprintf(line, sizeof line, "%s", cases[i].command);
        clearenv();
        for (char *rest = variables; rest && *rest;)
            putenv(strsep(&rest, " "));
        for (char *rest = line, **word = command; rest;)
            *word++ = strsep(&rest, " ");
        bool found = command_uses_other_hosts(command);
        clearenv();
        if (found != cases[i].expected)
            fail_test(HERE, "%s %s gave %d", cases[i].variables, cases[i].command, found);
    }
}
