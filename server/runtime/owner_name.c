#include "server/runtime/owner_name.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/process_stat.h"
#include "common/base/setting.h"
#include "server/base/xxh3.h"

#define PREFIX "owner"
#define PART "-%" PRIx64

struct owner_name owner_name_of_self(int directory)
{
    struct owner_name self = {.pid = (uint64_t)getpid()};
    char boot[64];
    struct stat status;
    if (setting_read_file("/proc/sys/kernel/random/boot_id", "", boot, sizeof boot, NULL) == 0 &&
        fstat(directory, &status) == 0)
        self.mount = XXH3_64bits_withSeed(boot, strlen(boot), status.st_dev);
    struct process_stat process;
    if (process_stat_read(getpid(), &process) && stat("/proc/self/ns/pid", &status) == 0) {
        self.pid_namespace = status.st_ino;
        self.started_at = process.started_at;
    }
    return self;
}

const char *owner_name_format(const struct owner_name *owner, char out[static NAME_MAX])
{
    snprintf(out, NAME_MAX, PREFIX PART PART PART PART PART PART PART, owner->mount,
             owner->pid_namespace, owner->pid, owner->started_at, owner->has_lock, owner->beat_ms,
             owner->nonce);
    return out;
}

bool owner_name_parse(const char *text, struct owner_name *out)
{
    if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
        return false;
    *out = (struct owner_name){0};
    uint64_t *parts[] = {&out->mount,    &out->pid_namespace, &out->pid,  &out->started_at,
                         &out->has_lock, &out->beat_ms,       &out->nonce};
    char *at = strchr(text, '-');
    for (size_t i = 0; at && *at && i < COUNT_OF(parts); i++)
        *parts[i] = strtoull(at + 1, &at, 16);
    char canonical[NAME_MAX];
    return strcmp(text, owner_name_format(out, canonical)) == 0;
}

bool owners_share_host(const struct owner_name *one, const struct owner_name *other)
{
    return one->mount && one->mount == other->mount;
}

bool owner_has_ended(const struct owner_name *owner, const struct owner_name *self)
{
    if (!owners_share_host(owner, self))
        return false;
    /* Another container's processes cannot be seen, but it has let go of the lock. */
    if (!self->pid_namespace || owner->pid_namespace != self->pid_namespace)
        return owner->has_lock && self->has_lock;
    struct process_stat process;
    if (process_stat_read((pid_t)owner->pid, &process))
        return process.has_exited || process.started_at != owner->started_at;
    return kill((pid_t)owner->pid, 0) != 0 && errno == ESRCH; /* /proc may hide another user's */
}
