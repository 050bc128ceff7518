#include "server/cli/memory_limit.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"

/* Reads the memory limit in `file`, such as "memory.max", for the cgroup `group` and each of its
 * ancestors under ROOT/sys/fs/cgroup/HIERARCHY. Returns the least, or UINT64_MAX if none has one.
 * Missing groups are skipped, since a container sees only its own, at the top. */
static uint64_t least_limit_up_from(const char *root, const char *hierarchy, const char *group,
                                    const char *file)
{
    uint64_t least = UINT64_MAX;
    for (const char *end = group + strlen(group); end;
         end = memrchr(group, '/', (size_t)(end - group))) {
        char path[2 * PATH_MAX];
        char text[64];
        uint64_t limit;
        snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%.*s/%s", root, hierarchy,
                 (int)(end - group), group, file);
        if (setting_read_file(path, file, text, sizeof text, NULL) == 0 &&
            setting_size(text, file, 1, (uint64_t)1 << 60, &limit, NULL) == 0)
            least = MIN(least, limit);
    }
    return least;
}

/* Whether a comma-separated list of cgroup controllers includes "memory". It overwrites the
 * list. */
static bool has_memory_controller(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "memory") == 0)
            return true;
    return false;
}

/* Returns the memory limit of the cgroup that one line of /proc/self/cgroup names, counting its
 * ancestors' limits, or UINT64_MAX for none. /sys is looked for under `root`. It overwrites the
 * line, which is "0::GROUP" for cgroup v2, and "N:CONTROLLERS:GROUP" for v1. */
static uint64_t limit_of_cgroup_line(const char *root, char *line)
{
    line[strcspn(line, "\n")] = '\0';
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    const char *group = line;
    if (!group)
        return UINT64_MAX;
    if (*controllers)
        return has_memory_controller(controllers)
                   ? least_limit_up_from(root, "/memory", group, "memory.limit_in_bytes")
                   : UINT64_MAX;
    /* Past the first a process is killed, and past the second slowed to a crawl. */
    uint64_t hard = least_limit_up_from(root, "", group, "memory.max");
    uint64_t soft = least_limit_up_from(root, "", group, "memory.high");
    return MIN(hard, soft);
}

uint64_t process_memory_limit(const char *root)
{
    uint64_t least = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    while (groups && fgets(line, sizeof line, groups)) {
        uint64_t limit = limit_of_cgroup_line(root, line);
        least = MIN(least, limit);
    }
    if (groups)
        fclose(groups);
    return least;
}
