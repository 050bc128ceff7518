#include "server/runtime/ownership.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/random.h"
#include "server/base/log.h"
#include "server/runtime/owner_name.h"

/* An owner may write for VALID_BEATS after a heartbeat. A successor removes its file after
 * SILENT_BEATS with none, and then waits VALID_BEATS more. Together they are a quarter of a lease.
 */
enum {
    VALID_BEATS = 2,
    SILENT_BEATS = 8,
    BEATS_PER_LEASE = 40,
    MIN_BEAT_MS = 25,
    MAX_BEAT_MS = 500
};

/* A process that was killed a moment ago holds its lock until the kernel has cleared it away. */
enum { LOCK_PATIENCE_MS = 1000, POLL_MS = 10 };

/* A heartbeat sets the file's size, which needs no clock, sync or room. It counts up to this. */
enum { BEAT_SIZES = 1000 };

enum { MAX_CLAIMS = 5, MAX_BACKOFF_MS = 100 };

/* Not a failure: another aggregator has claimed the directory at the same moment. */
enum { CLAIMS_CROSSED = 1 };

struct ownership {
    int directory;
    const char *path;
    struct owner_name self;
    char name[NAME_MAX];
    int file;                 /* or -1 */
    _Atomic bool awaits_room; /* it owns the directory, which has had no room for its file */
    pthread_mutex_t mutex;    /* for making the file then, and for is_stopping */
    _Atomic uint64_t beats;
    _Atomic int64_t valid_until;
    bool has_heartbeat;
    pthread_t heartbeat;
    bool is_stopping; /* the heartbeat is to end */
    pthread_cond_t stopping;
};

/* The time in milliseconds, on a clock that counts a suspension of the host. */
static int64_t boot_clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void sleep_ms(int64_t ms)
{
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static int fail_in_use(const struct ownership *ownership, struct muster_error *error)
{
    return FAIL(error, DIRECTORY_IN_USE,
                "%s is in use by another aggregator; stop that one, or give another --data-dir",
                ownership->path);
}

static _Noreturn void exit_replaced(const struct ownership *ownership)
{
    log_event(LOG_ERROR, "stopping, since another aggregator has taken over %s, or it was removed",
              ownership->path);
    _exit(EXIT_FAILURE);
}

/* Changes the owner's file, and ends the process if that is gone. */
static void beat(struct ownership *ownership)
{
    int64_t began_at = boot_clock_ms();
    /* It comes first, since it makes a network file system ask its server about the file. */
    bool changed = ftruncate(ownership->file, (off_t)(++ownership->beats % BEAT_SIZES)) == 0;
    struct stat status;
    if (fstatat(ownership->directory, ownership->name, &status, 0) != 0
            ? errno == ENOENT || errno == ESTALE
            : status.st_nlink == 0)
        exit_replaced(ownership);
    if (changed)
        ownership->valid_until = began_at + VALID_BEATS * (int64_t)ownership->self.beat_ms;
}

static int is_owner_file(const struct dirent *entry)
{
    struct owner_name unused;
    return owner_name_parse(entry->d_name, &unused);
}

/* Replaces the contents of `owners` with a struct owner_name for each other owner's file. */
static int list_others(const struct ownership *ownership, struct buffer *owners,
                       struct muster_error *error)
{
    struct dirent **entries;
    int count = scandirat(ownership->directory, ".", &entries, is_owner_file, NULL);
    if (count < 0)
        return FAIL_ERRNO(error, "cannot list the --data-dir, %s", ownership->path);
    owners->size = 0;
    for (int i = 0; i < count; i++) {
        struct owner_name owner;
        owner_name_parse(entries[i]->d_name, &owner);
        if (owner.nonce != ownership->self.nonce)
            buffer_append(owners, &owner, sizeof owner);
        free(entries[i]);
    }
    free((void *)entries);
    return owners->failed ? FAIL_MEMORY(error) : 0;
}

/* Makes this process's file. Returns false, with errno set, if it cannot. */
static bool make_own_file(struct ownership *ownership)
{
    ownership->file = openat(ownership->directory, ownership->name,
                             O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return ownership->file >= 0;
}

/* Makes the owner's file if there was no room for it before, and then ends the process if another
 * has come meanwhile. Returns whether it has the file, and sets errno if not. */
static bool ensure_own_file(struct ownership *ownership)
{
    if (!ownership->awaits_room)
        return true;
    pthread_mutex_lock(&ownership->mutex);
    if (ownership->awaits_room && make_own_file(ownership)) {
        struct buffer others = {0};
        if (list_others(ownership, &others, NULL) != 0 || others.size) {
            unlinkat(ownership->directory, ownership->name, 0);
            exit_replaced(ownership);
        }
        buffer_free(&others);
        ownership->awaits_room = false;
    }
    bool has_file = !ownership->awaits_room;
    pthread_mutex_unlock(&ownership->mutex);
    return has_file;
}

bool ownership_confirm(struct ownership *ownership)
{
    if (!ownership)
        return true;
    if (!ensure_own_file(ownership))
        return false;
    if (boot_clock_ms() >= ownership->valid_until)
        beat(ownership);
    return true;
}

/* Waits until the next heartbeat is due. Returns false if the heartbeat is to end instead. */
static bool await_next_beat(struct ownership *ownership)
{
    int64_t due = clock_ms() + (int64_t)ownership->self.beat_ms;
    struct timespec until = {due / 1000, due % 1000 * 1000000};
    pthread_mutex_lock(&ownership->mutex);
    while (!ownership->is_stopping &&
           pthread_cond_timedwait(&ownership->stopping, &ownership->mutex, &until) == 0) {
    }
    bool is_due = !ownership->is_stopping;
    pthread_mutex_unlock(&ownership->mutex);
    return is_due;
}

static void *run_heartbeat(void *argument)
{
    struct ownership *ownership = argument;
    do {
        if (ensure_own_file(ownership))
            beat(ownership);
    } while (await_next_beat(ownership));
    return NULL;
}

static int start_heartbeat(struct ownership *ownership, struct muster_error *error)
{
    ownership->is_stopping = false;
    if (pthread_create(&ownership->heartbeat, NULL, run_heartbeat, ownership) != 0)
        return FAIL_START(error, "cannot start the thread muster-owner");
    pthread_setname_np(ownership->heartbeat, "muster-owner");
    ownership->has_heartbeat = true;
    return 0;
}

/* Stops the heartbeat and removes this process's file, if it has them. */
static void remove_own_file(struct ownership *ownership)
{
    if (ownership->has_heartbeat) {
        pthread_mutex_lock(&ownership->mutex);
        ownership->is_stopping = true;
        pthread_cond_signal(&ownership->stopping);
        pthread_mutex_unlock(&ownership->mutex);
        pthread_join(ownership->heartbeat, NULL);
        ownership->has_heartbeat = false;
    }
    if (ownership->file < 0)
        return;
    close(ownership->file);
    ownership->file = -1;
    unlinkat(ownership->directory, ownership->name, 0);
}

/* Gives the size of another owner's file, or -1 if it is gone. An open, unlike a stat, is not
 * answered from a network file system's cache. */
static int read_beat(const struct ownership *ownership, const struct owner_name *owner, off_t *out,
                     struct muster_error *error)
{
    char name[NAME_MAX];
    int file = openat(ownership->directory, owner_name_format(owner, name), O_RDONLY | O_CLOEXEC);
    struct stat status = {.st_size = -1};
    int result = 0;
    if ((file < 0 || fstat(file, &status) != 0) && errno != ENOENT && errno != ESTALE)
        result = FAIL_ERRNO(error, "cannot read %s/%s", ownership->path, name);
    if (file >= 0)
        close(file);
    *out = status.st_size;
    return result;
}

/* Waits until another owner has ended, left or missed its heartbeats. In the last case it raises
 * `may_write_ms` to how long that one might still write once its file is gone. Fails if it beats.
 */
static int await_end(const struct ownership *ownership, const struct owner_name *owner,
                     int64_t *may_write_ms, struct muster_error *error)
{
    if (owner_has_ended(owner, &ownership->self))
        return 0;
    int64_t beat_ms = (int64_t)MIN(owner->beat_ms, MAX_BEAT_MS);
    off_t first;
    TRY(read_beat(ownership, owner, &first, error));
    for (int64_t until = boot_clock_ms() + SILENT_BEATS * beat_ms; boot_clock_ms() < until;) {
        sleep_ms(POLL_MS);
        off_t latest;
        TRY(read_beat(ownership, owner, &latest, error));
        if (latest < 0 || owner_has_ended(owner, &ownership->self))
            return 0;
        if (latest != first)
            return fail_in_use(ownership, error);
    }
    *may_write_ms = MAX(*may_write_ms, VALID_BEATS * beat_ms);
    return 0;
}

/* Tries to flock the file, and notes whether this process now shuts out the others of its host.
 * Returns whether another process has the lock, even after a short wait. */
static bool is_locked_out(struct ownership *ownership, int lock_file)
{
    int64_t give_up_at = boot_clock_ms() + LOCK_PATIENCE_MS;
    while (flock(lock_file, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return false;
        if (boot_clock_ms() >= give_up_at)
            return true;
        sleep_ms(POLL_MS);
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", lock_file);
    int again = open(path, O_RDWR | O_CLOEXEC); /* a file system may grant every lock */
    ownership->self.has_lock = again >= 0 && flock(again, LOCK_EX | LOCK_NB) != 0;
    if (again >= 0)
        close(again);
    return false;
}

/* Replaces the other owners, if all have ended. `others` is for this function's use. If another
 * process has the flock, that is final unless it may be a dead host's, which can long outlast it.
 */
static int claim(struct ownership *ownership, bool locked_out, struct buffer *others,
                 struct muster_error *error)
{
    TRY(list_others(ownership, others, error));
    const struct owner_name *owners = (const struct owner_name *)others->data;
    size_t count = others->size / sizeof *owners;
    if (locked_out && (!count || (owners->has_lock && owners_share_host(owners, &ownership->self))))
        return fail_in_use(ownership, error);
    int64_t may_write_ms = 0;
    for (size_t i = 0; i < count; i++)
        TRY(await_end(ownership, &owners[i], &may_write_ms, error));

    /* Of two that claim at once, at least one sees the other's file, since each lists after it has
     * made its own. */
    TRY(random_bytes(&ownership->self.nonce, sizeof ownership->self.nonce, error));
    owner_name_format(&ownership->self, ownership->name);
    bool has_file = make_own_file(ownership);
    if (has_file)
        TRY(start_heartbeat(ownership, error));
    else if (errno != ENOSPC && errno != EDQUOT) /* `muster rm` needs an aggregator to make room */
        return FAIL_ERRNO(error, "cannot make a file in the --data-dir, %s", ownership->path);
    char name[NAME_MAX];
    for (size_t i = 0; i < count; i++)
        unlinkat(ownership->directory, owner_name_format(&owners[i], name), 0);
    sleep_ms(may_write_ms);
    TRY(list_others(ownership, others, error));
    if (others->size)
        return CLAIMS_CROSSED;
    if (has_file)
        return 0;
    ownership->awaits_room = true;
    return start_heartbeat(ownership, error);
}

int ownership_take(int directory, const char *path, int lock_file, int64_t lease_ms,
                   struct ownership **out, struct muster_error *error)
{
    struct ownership *ownership = malloc(sizeof *ownership);
    if (!ownership)
        return FAIL_MEMORY(error);
    *ownership = (struct ownership){directory, path, owner_name_of_self(directory), .file = -1};
    ownership->self.beat_ms =
        (uint64_t)MIN(MAX(lease_ms / BEATS_PER_LEASE, MIN_BEAT_MS), MAX_BEAT_MS);
    pthread_mutex_init(&ownership->mutex, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&ownership->stopping, &monotonic);
    pthread_condattr_destroy(&monotonic);
    bool locked_out = is_locked_out(ownership, lock_file);
    struct buffer others = {0};
    int status = claim(ownership, locked_out, &others, error);
    for (int claims = 1; status == CLAIMS_CROSSED && claims < MAX_CLAIMS; claims++) {
        remove_own_file(ownership);
        sleep_ms((int64_t)(ownership->self.nonce % MAX_BACKOFF_MS));
        status = claim(ownership, locked_out, &others, error);
    }
    buffer_free(&others);
    if (status == CLAIMS_CROSSED)
        status = fail_in_use(ownership, error);
    if (status == 0)
        *out = ownership;
    else
        ownership_release(ownership);
    return status;
}

void ownership_release(struct ownership *ownership)
{
    if (!ownership)
        return;
    remove_own_file(ownership);
    pthread_cond_destroy(&ownership->stopping);
    pthread_mutex_destroy(&ownership->mutex);
    free(ownership);
}
