#include "server/runtime/process_limits.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/setting.h"

#define UNLIMITED UINT64_MAX

/* Returns the limit that the control group in the directory `group` sets, or UNLIMITED. The files
 * of cgroup v1 and v2 have different names, so it looks for both. */
typedef uint64_t limit_reader(const char *group);

/* The positive number that is word `index` of a group's file. Anything else, such as "max", -1 or
 * a missing file, gives UNLIMITED. */
static uint64_t read_number(const char *group, const char *file, int index)
{
    char path[3 * PATH_MAX];
    char text[64];
    snprintf(path, sizeof path, "%s/%s", group, file);
    if (setting_read_file(path, file, text, sizeof text, NULL) != 0)
        return UNLIMITED;
    char *rest = text;
    long long number = 0;
    for (int i = 0; i <= index; i++)
        number = strtoll(rest, &rest, 10);
    return number > 0 ? (uint64_t)number : UNLIMITED;
}

static uint64_t read_memory_limit(const char *group)
{
    /* Past the first a process is killed, and past the second slowed to a crawl. */
    uint64_t hard = read_number(group, "memory.max", 0);
    uint64_t soft = read_number(group, "memory.high", 0);
    uint64_t version_1 = read_number(group, "memory.limit_in_bytes", 0);
    return MIN(MIN(hard, soft), version_1);
}

static uint64_t read_core_limit(const char *group)
{
    uint64_t quota = read_number(group, "cpu.max", 0);
    uint64_t period = read_number(group, "cpu.max", 1);
    if (quota == UNLIMITED) {
        quota = read_number(group, "cpu.cfs_quota_us", 0);
        period = read_number(group, "cpu.cfs_period_us", 0);
    }
    return quota == UNLIMITED || period == UNLIMITED ? UNLIMITED : (quota - 1) / period + 1;
}

static uint64_t read_thread_limit(const char *group)
{
    return read_number(group, "pids.max", 0);
}

/* Returns the least limit of the cgroup `group` and its ancestors, under
 * ROOT/sys/fs/cgroup/HIERARCHY. Missing groups are skipped, since a container sees only its own, at
 * the top. */
static uint64_t least_limit_up_from(const char *root, const char *hierarchy, const char *group,
                                    limit_reader *read_limit)
{
    uint64_t least = UNLIMITED;
    for (const char *end = group + strlen(group); end;
         end = memrchr(group, '/', (size_t)(end - group))) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/sys/fs/cgroup/%s%.*s", root, hierarchy, (int)(end - group),
                 group);
        uint64_t limit = read_limit(path);
        least = MIN(least, limit);
    }
    return least;
}

/* Whether a comma-separated list of cgroup controllers has that one. It overwrites the list. */
static bool has_controller(char *controllers, const char *wanted)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    return false;
}

/* Returns the least of `most` and the limits that a controller sets on this process's groups. A
 * line of /proc/self/cgroup is "0::GROUP" for cgroup v2, and "N:CONTROLLERS:GROUP" for v1. */
static uint64_t lower_to_cgroup_limit(uint64_t most, const char *root, const char *controller,
                                      limit_reader *read_limit)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        const char *hierarchy = *controllers ? controller : "";
        if (*controllers && !has_controller(controllers, controller))
            continue;
        uint64_t limit = least_limit_up_from(root, hierarchy, group, read_limit);
        most = MIN(most, limit);
    }
    if (groups)
        fclose(groups);
    return most;
}

uint64_t process_memory_limit(const char *root)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return lower_to_cgroup_limit(machine, root, "memory", read_memory_limit);
}

uint64_t process_core_limit(const char *root)
{
    cpu_set_t mask;
    int cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
    return lower_to_cgroup_limit((uint64_t)cores, root, "cpu", read_core_limit);
}

uint64_t process_thread_limit(const char *root)
{
    struct rlimit processes = {RLIM_INFINITY};
    getrlimit(RLIMIT_NPROC, &processes);
    return lower_to_cgroup_limit(processes.rlim_cur, root, "pids", read_thread_limit);
}

uint64_t process_descriptor_limit(void)
{
    struct rlimit files = {RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}
