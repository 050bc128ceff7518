#include "common/base/process_stat.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* See proc(5). */
enum {
    NAME_FIELD = 2,
    STATE_FIELD = 3,
    PARENT_FIELD = 4,
    THREADS_FIELD = 20,
    START_TIME_FIELD = 22,
    IGNORED_FIELD = 33
};

bool process_stat_read(pid_t pid, struct process_stat *out)
{
    /* The first thread's file has the same fields, and does not add up every thread's times. */
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    char text[1024] = "";
    bool was_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    /* The name is in brackets, and may itself have spaces and brackets. */
    const char *name = strchr(text, '(');
    const char *at = strrchr(text, ')');
    if (!was_read || !name || !at)
        return false;
    snprintf(out->name, sizeof out->name, "%.*s", (int)(at - name - 1), name + 1);
    for (int field = NAME_FIELD + 1; field <= IGNORED_FIELD; field++) {
        at = strchr(at + 1, ' ');
        if (!at)
            return false;
        if (field == STATE_FIELD)
            out->has_exited = at[1] == 'Z';
        else if (field == PARENT_FIELD)
            out->parent = (pid_t)strtol(at, NULL, 10);
        else if (field == THREADS_FIELD) /* the state is only the first thread's */
            out->has_exited &= strtol(at, NULL, 10) <= 1;
        else if (field == START_TIME_FIELD)
            out->started_at = strtoull(at, NULL, 10);
    }
    out->ignored_signals = (uint32_t)strtoul(at, NULL, 10);
    return true;
}

const char *process_read_link(pid_t pid, const char *name, char out[static PATH_MAX])
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    ssize_t size = readlink(path, out, PATH_MAX - 1);
    out[MAX(size, 0)] = '\0';
    return out;
}

struct buffer process_read_texts(pid_t pid, const char *name)
{
    char part[4096];
    if (pid == getpid()) /* /proc may be of another pid namespace */
        snprintf(part, sizeof part, "/proc/self/%s", name);
    else
        snprintf(part, sizeof part, "/proc/%d/%s", pid, name);
    struct buffer texts = {0};
    int file = open(part, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return texts;
    for (ssize_t size; (size = read(file, part, sizeof part)) > 0;)
        buffer_append(&texts, part, (size_t)size);
    close(file);
    if (texts.size && texts.data[texts.size - 1]) /* the process has overwritten them */
        buffer_append_zeros(&texts, 1);
    if (texts.failed)
        buffer_free(&texts);
    return texts;
}

const char *process_entry_value(const char *entry, const char *name)
{
    if (!name)
        return NULL;
    size_t size = strlen(name);
    return strncmp(entry, name, size) == 0 && entry[size] == '=' ? entry + size + 1 : NULL;
}
