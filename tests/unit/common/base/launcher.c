/* Each launcher's variables, as its documents give them. MPICH, Open MPI, torchrun and Slurm are
 * also run for real, in tests/python/launch and tests/install/system/slurm. */
#include "common/base/launcher.h"

#include <stdio.h>
#include <stdlib.h>

/* Last, since its global `error` would be shadowed in the headers above. */
#include "tests/support/c/expect.h"

#define SLURM_STEP "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 "
#define TORCHRUN "RANK=2 WORLD_SIZE=4 TORCHELASTIC_RESTART_COUNT=0 "

/* Adds the NAME=value words of `variables` to the environment. */
static void set_variables(const char *variables)
{
    char name[64], value[64];
    for (int size; sscanf(variables, " %63[^=]=%63s%n", name, value, &size) == 2; variables += size)
        setenv(name, value, 1);
}

/* Replaces the environment with the NAME=value words of `variables`. */
static void replace_variables(const char *variables)
{
    clearenv();
    set_variables(variables);
}

/* The variables of rank 2 of 4, and what differs from them for rank 3 and for another launch. */
static const struct {
    const char *variables, *next_rank, *other_launch;
} launches[] = {
    {SLURM_STEP, "SLURM_PROCID=3", "SLURM_JOB_ID=8"},
    {SLURM_STEP, "SLURM_PROCID=3", "SLURM_STEP_ID=1"},
    {SLURM_STEP, "SLURM_PROCID=3", "SLURM_RESTART_COUNT=1"},
    {SLURM_STEP, "SLURM_PROCID=3", "SLURM_CLUSTER_NAME=other"},
    {SLURM_STEP "SLURM_PTY_PORT=1", "SLURM_PROCID=3", "SLURM_STEP_ID=1"},
    {SLURM_STEP "PMI_RANK=2 PMI_SIZE=4", "PMI_RANK=3 SLURM_PROCID=3", "SLURM_STEP_ID=1"},
    {SLURM_STEP "PMIX_RANK=2 PMIX_NAMESPACE=slurm.pmix.7.0", "SLURM_PROCID=3",
     "SLURM_RESTART_COUNT=1"},
    {SLURM_STEP "RANK=2 WORLD_SIZE=4", "RANK=3 SLURM_PROCID=3", "SLURM_STEP_ID=1"},
    {"PMI_RANK=2 PMI_SIZE=4 I_MPI_HYDRA_UUID=a", "PMI_RANK=3", "I_MPI_HYDRA_UUID=b"},
    {"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=a", "OMPI_COMM_WORLD_RANK=3",
     "OMPI_MCA_orte_precondition_transports=b"},
    {"PMIX_RANK=2 PMIX_NAMESPACE=a MUSTER_WORLD_SIZE=4", "PMIX_RANK=3", "PMIX_NAMESPACE=b"},
    {"PALS_RANKID=2 PALS_APID=a MUSTER_WORLD_SIZE=4", "PALS_RANKID=3", "PALS_APID=b"},
    {"PALS_RANKID=2 PALS_APID=a PMI_RANK=2 PMI_SIZE=4", "PMI_RANK=3 PALS_RANKID=3", "PALS_APID=b"},
    {"JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=4 LSB_JOBID=7 PMIX_RANK=2 PMIX_NAMESPACE=1",
     "JSM_NAMESPACE_RANK=3 PMIX_RANK=3", "LSB_JOBID=8"},
    {TORCHRUN "LOCAL_WORLD_SIZE=4 TORCHELASTIC_ERROR_FILE=/none/attempt_0/2/error.json",
     "RANK=3 TORCHELASTIC_ERROR_FILE=/none/attempt_0/3/error.json",
     "TORCHELASTIC_ERROR_FILE=/none/attempt_1/3/error.json"},
};

static void expect_rank(int32_t expected_rank, int32_t expected_world_size)
{
    int32_t rank, world_size;
    OK(launcher_read_rank(&rank, &world_size, &error));
    EQUAL(rank, expected_rank);
    EQUAL(world_size, expected_world_size);
}

Test(launcher, the_ranks_of_a_launch_share_an_identity_that_no_other_launch_has)
{
    for (size_t i = 0; i < COUNT_OF(launches); i++) {
        char first[LAUNCH_ID_BYTES], second[LAUNCH_ID_BYTES];
        replace_variables(launches[i].variables);
        expect_rank(2, 4);
        TRUE(launcher_identify_launch(4, first));
        set_variables(launches[i].next_rank);
        expect_rank(3, 4);
        TRUE(launcher_identify_launch(4, second));
        SAME_TEXT(second, first);
        set_variables(launches[i].other_launch);
        TRUE(launcher_identify_launch(4, second));
        TRUE(strcmp(second, first) != 0);
    }
}

Test(launcher, what_several_launches_may_share_is_no_identity)
{
    const char *const environments[] = {
        "RANK=2 WORLD_SIZE=4",
        "PMI_RANK=2 PMI_SIZE=4",
        "MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=4",
        "RANK=2 WORLD_SIZE=4 SLURM_JOB_ID=7 SLURM_PROCID=0",
        SLURM_STEP "RANK=2 WORLD_SIZE=4 SLURM_STEP_NUM_TASKS=1",
        SLURM_STEP TORCHRUN "LOCAL_WORLD_SIZE=1 TORCHELASTIC_ERROR_FILE=/none/attempt_0/0/e.json",
    };
    for (size_t i = 0; i < COUNT_OF(environments); i++) {
        char identity[LAUNCH_ID_BYTES];
        replace_variables(environments[i]);
        expect_rank(2, 4);
        TRUE(!launcher_identify_launch(4, identity));
    }
}

Test(launcher, half_of_a_place_is_refused_and_not_taken_for_a_lone_rank)
{
    const char *const cases[][2] = {
        {"PMIX_RANK=0", "set MUSTER_WORLD_SIZE"},
        {"PALS_RANKID=0 PALS_LOCAL_SIZE=1", "set MUSTER_WORLD_SIZE"},
        {"PMI_ID=0", "set MUSTER_WORLD_SIZE"},
        {"MUSTER_WORLD_SIZE=2", "set MUSTER_RANK"},
        {"LOCAL_RANK=0 WORLD_SIZE=2", "set MUSTER_RANK"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int32_t rank, world_size;
        replace_variables(cases[i][0]);
        FAILS(launcher_read_rank(&rank, &world_size, &error), MUSTER_E_INVALID, cases[i][1]);
    }
    replace_variables("PMIX_RANK=0 OMPI_MCA_ess=singleton");
    expect_rank(0, 1);
}
