#include "server/cli/forwarding.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/c/expect.h"

#define OURS "MUSTER_ADDRESS,MUSTER_TOKEN,MUSTER_HTTP_ADDRESS"

static void expect_widened(const char *given, const char *expected)
{
    char line[256], *command[16] = {0};
    snprintf(line, sizeof line, "%s", given);
    for (char *rest = line, **word = command; rest;)
        *word++ = strsep(&rest, " ");
    struct buffer storage = {0}, joined = {0};
    forwarding_arrange(command, true, &storage);
    for (char **word = command; *word; word++)
        buffer_printf(&joined, "%s%s", word == command ? "" : " ", *word);
    SAME_TEXT(buffer_text(&joined), expected);
    buffer_free(&storage);
    buffer_free(&joined);
}

Test(forwarding, a_list_that_holds_variables_back_gets_the_aggregators)
{
    expect_widened("srun --export=NONE eval", "srun --export=" OURS " eval");
    expect_widened("time /bin/srun -lN 2 -n4 --wait 5 --partition a --pty --export A,B=1 eval",
                   "time /bin/srun -lN 2 -n4 --wait 5 --partition a --pty --export " OURS
                   ",A,B=1 eval");
    expect_widened("srun --export=ALL --export=nil eval",
                   "srun --export=ALL --export=" OURS " eval");
}

Test(forwarding, all_else_is_left_as_it_is)
{
    static const char *const commands[] = {
        "srun --export=A=1,ALL eval",
        "srun eval --export=onnx",
        "srun -l eval --export=onnx",
        "srun -Jx eval --export=onnx",
        "srun --unbuf eval --export onnx",
        "srun --mem=1G eval --export onnx",
        "srun -J --export=a eval",
        "srun -- --export=a",
        "eval --export=onnx",
        "eval --launcher srun --export=onnx",
        "srun --export",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        expect_widened(commands[i], commands[i]);
}

Test(forwarding, open_mpi_gets_a_list_unless_that_could_clash_with_its_x_flag)
{
    clearenv();
    expect_widened("mpirun -x A eval", "mpirun -x A eval");
    expect_widened("sh job.sh", "sh job.sh");
    TRUE(getenv("OMPI_MCA_mca_base_env_list") == NULL);
    setenv("OMPI_MCA_mca_base_env_list", "A;B=1", 1);
    expect_widened("/bin/mpirun eval", "/bin/mpirun eval");
    SAME_TEXT(getenv("OMPI_MCA_mca_base_env_list"), "MUSTER_ADDRESS;MUSTER_TOKEN;A;B=1");
}

Test(forwarding, the_network_settings_that_are_set_go_too_unless_the_list_has_them)
{
    clearenv();
    setenv("MUSTER_GPUDIRECT", "require", 1);
    setenv("MUSTER_NICS", "^mlx5_0,mlx5_1", 1);
    setenv("MUSTER_IB_TC", "106", 1);
    setenv("MUSTER_IB_SL", "", 1);
    setenv("NCCL_IB_SL", "1", 1);
    expect_widened("srun --export=NONE eval",
                   "srun --export=" OURS ",MUSTER_GPUDIRECT,MUSTER_NICS,MUSTER_IB_TC eval");
    expect_widened("srun --export=MUSTER_GPUDIRECT_LEVEL,MUSTER_NICS=a,MUSTER_IB_TC eval",
                   "srun --export=" OURS
                   ",MUSTER_GPUDIRECT,MUSTER_GPUDIRECT_LEVEL,MUSTER_NICS=a,MUSTER_IB_TC eval");
    setenv("OMPI_MCA_mca_base_env_list", "MUSTER_IB_TC=8;A", 1);
    expect_widened("mpirun eval", "mpirun eval");
    SAME_TEXT(getenv("OMPI_MCA_mca_base_env_list"),
              "MUSTER_ADDRESS;MUSTER_TOKEN;MUSTER_GPUDIRECT;MUSTER_NICS;MUSTER_IB_TC=8;A");
}
