#include "common/base/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/setting.h"

/* The names of one launcher's variables. */
struct launcher {
    const char *rank;
    const char *world_size;
    const char *ranks_on_host; /* or NULL */
    const char *host_count;    /* or NULL */
};

/* An inner launcher comes before the one that started it: torchrun often runs under Slurm. */
static const struct launcher launchers[] = {
    {"RANK", "WORLD_SIZE", .ranks_on_host = "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", .ranks_on_host = "OMPI_COMM_WORLD_LOCAL_SIZE"},
    /* Unlike SLURM_NTASKS, this is unset in the batch script itself, which is one process. */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .host_count = "SLURM_STEP_NUM_NODES"},
};

int launcher_read_rank(int32_t *rank, int32_t *world_size, struct muster_error *error)
{
    /* Muster's own variables override a launcher's one by one. */
    const char *rank_name = setting_variable("MUSTER_RANK") ? "MUSTER_RANK" : NULL;
    const char *size_name = setting_variable("MUSTER_WORLD_SIZE") ? "MUSTER_WORLD_SIZE" : NULL;
    for (const struct launcher *at = launchers; at < launchers + COUNT_OF(launchers); at++) {
        if (setting_variable(at->rank) && setting_variable(at->world_size)) {
            rank_name = rank_name ? rank_name : at->rank;
            size_name = size_name ? size_name : at->world_size;
        }
    }
    if (!size_name && setting_variable("RANK") && strcmp(setting_variable("RANK"), "0") != 0)
        return FAIL(error, MUSTER_E_INVALID, "RANK is set, so set WORLD_SIZE too");
    int64_t rank_value = 0;
    int64_t size_value = 1;
    if (size_name)
        TRY(setting_integer(getenv(size_name), size_name, 1, MAX_WORLD_SIZE, &size_value, error));
    if (rank_name ? !size_name : size_value > 1)
        return FAIL(error, MUSTER_E_INVALID, "set both MUSTER_RANK and MUSTER_WORLD_SIZE");
    if (rank_name)
        TRY(setting_integer(getenv(rank_name), rank_name, 0, size_value - 1, &rank_value, error));
    *rank = (int32_t)rank_value;
    *world_size = (int32_t)size_value;
    return 0;
}

bool launcher_spans_hosts(bool *out)
{
    for (const struct launcher *at = launchers; at < launchers + COUNT_OF(launchers); at++) {
        const char *ranks = setting_variable(at->world_size);
        const char *ranks_here = at->ranks_on_host ? setting_variable(at->ranks_on_host) : NULL;
        const char *hosts = at->host_count ? setting_variable(at->host_count) : NULL;
        if (hosts || (ranks && ranks_here)) {
            *out = hosts ? strcmp(hosts, "1") != 0 : strcmp(ranks, ranks_here) != 0;
            return true;
        }
    }
    return false;
}
