#include "worker/api/token_file.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/token/given.h"
#include "worker/sync/thread.h"

/* One read of the file. Whichever of the worker and the read's thread is done last frees it. */
struct token_read {
    pthread_t thread;
    atomic_bool released_once;
    char path[PATH_MAX];
    bool has_token;
    struct token token;
};

static void release_read(struct token_read *read)
{
    if (atomic_exchange(&read->released_once, true)) {
        explicit_bzero(&read->token, sizeof read->token);
        free(read);
    }
}

static void *run_read(void *argument)
{
    struct token_read *read = argument;
    struct stat status;
    char text[MAX_TOKEN_BYTES + 1];
    read->has_token = stat(read->path, &status) == 0 && S_ISREG(status.st_mode) &&
                      token_read_file(read->path, text, NULL) == 0 &&
                      token_parse(text, &read->token, NULL) == 0;
    release_read(read);
    return NULL;
}

/* Waits up to `wait_ms` for the read that is under way, and takes what it found. Returns whether it
 * has ended. */
static bool collect_read(struct token_file *file, int64_t wait_ms)
{
    struct timespec until = time_from_now(CLOCK_REALTIME, wait_ms);
    if (pthread_timedjoin_np(file->read->thread, NULL, &until) != 0)
        return false;
    file->has_token = file->read->has_token;
    file->token = file->read->token;
    release_read(file->read);
    file->read = NULL;
    return true;
}

bool token_file_refresh(struct token_file *file, int64_t wait_ms)
{
    if (!file->path[0])
        return true;
    if (file->read && !collect_read(file, 0))
        return false;
    struct token_read *read = calloc(1, sizeof *read);
    if (!read)
        return false;
    memcpy(read->path, file->path, sizeof read->path);
    if (thread_start(&read->thread, "muster-token", run_read, read, NULL) != 0) {
        free(read);
        return false;
    }
    file->read = read;
    return collect_read(file, wait_ms);
}

void token_file_free(struct token_file *file)
{
    if (!file->read)
        return;
    pthread_detach(file->read->thread);
    release_read(file->read);
    file->read = NULL;
}
