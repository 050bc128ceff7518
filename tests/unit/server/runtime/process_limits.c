/* What the defaults of --memory and --threads follow, under control groups that are laid out as
 * files. */
#include "server/runtime/process_limits.h"

#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "tests/support/c/harness.h"

#define GROUPS "/proc/self/cgroup"
#define V2 "/sys/fs/cgroup"
#define V1 "/sys/fs/cgroup/memory"
#define V1_UNLIMITED "9223372036854771712\n"

/* The harness clears the data directory away, which the aggregator does not use here. */
static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", server_data_dir(), name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    TRUE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static uint64_t allowed(void)
{
    return process_memory_limit(server_data_dir());
}

static uint64_t machine(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

SERVED(memory_limit, is_the_machine_where_no_group_sets_less, LONG_LEASE)
{
    EQUAL(allowed(), machine());
    put(GROUPS, "nonsense\n3:memory:/a\n0::/a\n");
    put(V1 "/a/memory.limit_in_bytes", V1_UNLIMITED);
    put(V2 "/a/memory.max", "max\n");
    put(V2 "/memory.max", "1125899906842624\n");
    put(V2 "/other/memory.max", "1048576\n");
    EQUAL(allowed(), machine());
}

SERVED(memory_limit, is_the_least_of_nested_groups_under_version_2, LONG_LEASE)
{
    put(GROUPS, "0::/slurm/job:7/step\n");
    put(V2 "/slurm/job:7/step/memory.max", "314572800\n");
    EQUAL(allowed(), 300 * MIB);
    put(V2 "/slurm/job:7/memory.max", "max\n");
    put(V2 "/slurm/memory.max", "209715200\n");
    EQUAL(allowed(), 200 * MIB);
    put(V2 "/slurm/job:7/memory.high", "104857600\n");
    EQUAL(allowed(), 100 * MIB);
}

SERVED(memory_limit, is_the_least_of_nested_groups_under_version_1, LONG_LEASE)
{
    put(GROUPS, "5:cpu,cpuacct:/small\n4:memory:/slurm/job\n0::/\n");
    put(V1 "/small/memory.limit_in_bytes", "1048576\n");
    put(V1 "/slurm/job/memory.limit_in_bytes", V1_UNLIMITED);
    put(V1 "/slurm/memory.limit_in_bytes", "209715200\n");
    EQUAL(allowed(), 200 * MIB);
    put(GROUPS, "4:cpuset,memory:/slurm/job\n");
    EQUAL(allowed(), 200 * MIB);
}

SERVED(memory_limit, is_found_at_the_top_in_a_container, LONG_LEASE)
{
    put(GROUPS, "4:memory:/docker/0123abcd\n");
    put(V1 "/memory.limit_in_bytes", "209715200\n");
    EQUAL(allowed(), 200 * MIB);
    put(GROUPS, "0::/\n");
    put(V2 "/memory.max", "104857600\n");
    EQUAL(allowed(), 100 * MIB);
}

SERVED(core_limit, is_the_least_quota_of_nested_groups_rounded_up, LONG_LEASE)
{
    uint64_t cores = process_core_limit(server_data_dir());
    put(GROUPS, "0::/pod/container\n");
    put(V2 "/pod/container/cpu.max", "max 100000\n");
    put(V2 "/cpu.max", "1000000000 1000\n");
    EQUAL(process_core_limit(server_data_dir()), cores);
    put(V2 "/pod/container/cpu.max", "110000 100000\n");
    EQUAL(process_core_limit(server_data_dir()), MIN(cores, 2));
    put(V2 "/pod/cpu.max", "200000 200000\n");
    EQUAL(process_core_limit(server_data_dir()), 1);
    put(V2 "/pod/cpu.max", "1000 100000\n");
    EQUAL(process_core_limit(server_data_dir()), 1);
}

SERVED(core_limit, is_the_quota_under_version_1, LONG_LEASE)
{
    uint64_t cores = process_core_limit(server_data_dir());
    put(GROUPS, "6:cpuset:/other\n5:cpu,cpuacct:/slurm/job\n");
    put(V2 "/cpu/other/cpu.cfs_quota_us", "1000\n");
    put(V2 "/cpu/other/cpu.cfs_period_us", "100000\n");
    put(V2 "/cpu/slurm/cpu.cfs_quota_us", "-1\n");
    put(V2 "/cpu/slurm/cpu.cfs_period_us", "100000\n");
    EQUAL(process_core_limit(server_data_dir()), cores);
    put(V2 "/cpu/slurm/cpu.cfs_quota_us", "50000\n");
    EQUAL(process_core_limit(server_data_dir()), 1);
}

SERVED(thread_limit, is_the_least_of_the_users_and_the_groups, LONG_LEASE)
{
    EQUAL(setrlimit(RLIMIT_NPROC, &(struct rlimit){1000, 1000}), 0);
    put(GROUPS, "8:pids:/job\n0::/pod/container\n");
    put(V2 "/pod/container/pids.max", "max\n");
    EQUAL(process_thread_limit(server_data_dir()), 1000);
    put(V2 "/pod/pids.max", "200\n");
    EQUAL(process_thread_limit(server_data_dir()), 200);
    put(V2 "/pids/job/pids.max", "100\n");
    EQUAL(process_thread_limit(server_data_dir()), 100);
}
