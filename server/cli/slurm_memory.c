#include "server/cli/slurm_memory.h"

#include <stdlib.h>

#include "common/base/setting.h"

/* The positive number in an environment variable, or else 0. */
static uint64_t number_in(const char *name)
{
    int64_t number;
    bool is_set = setting_variable(name) &&
                  setting_integer(getenv(name), name, 1, INT32_MAX, &number, NULL) == 0;
    return is_set ? (uint64_t)number : 0;
}

uint64_t slurm_memory_limit(void)
{
    uint64_t mebibytes = number_in("SLURM_MEM_PER_NODE");
    if (!mebibytes)
        mebibytes = number_in("SLURM_MEM_PER_GPU") * number_in("SLURM_GPUS_ON_NODE");
    if (!mebibytes)
        mebibytes = number_in("SLURM_MEM_PER_CPU") * number_in("SLURM_CPUS_ON_NODE");
    bool applies =
        mebibytes && mebibytes <= UINT64_MAX >> 20 && setting_variable("SLURMD_NODENAME");
    return applies ? mebibytes << 20 : UINT64_MAX;
}
