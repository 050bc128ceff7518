#include "server/runtime/secret_watch.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "common/token/secret.h"
#include "server/base/log.h"

enum { READ_INTERVAL_MS = 1000, CATCH_UP_MS = 1000 };

struct secret_watch {
    struct aggregator *aggregator;
    struct secret_file file;
    pthread_t thread;
    /* The thread's own. */
    struct secrets secrets;
    struct muster_error logged; /* why the last read failed; its code is 0 if it did not */
    bool can_read_again;        /* which a pipe cannot be */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t reads_begun, reads_ended, reads_wanted;
    bool is_slow; /* a caller has given up on the read that is under way */
    bool is_stopping;
};

static bool is_regular_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool secrets_equal(const struct secrets *a, const struct secrets *b)
{
    size_t i = 0;
    while (i < a->count && strcmp(a->list[i].text, b->list[i].text) == 0)
        i++;
    return a->count == b->count && i == a->count;
}

/* Reads the file, and replaces the keyring's secrets if they have changed. */
static int reload_secrets(struct secret_watch *watch, struct muster_error *error)
{
    const char *path = watch->file.path;
    if (!is_regular_file(path))
        return FAIL(error, MUSTER_E_SYSTEM, "there is no file %s", path);
    struct secrets secrets;
    TRY(secrets_read(path, &secrets, error));
    if (secrets_equal(&secrets, &watch->secrets))
        return 0;
    if (strcmp(secrets.list[0].text, watch->secrets.list[0].text) != 0)
        watch->file.on_rotation(watch->file.context, &secrets.list[0]);
    TRY(keyring_set(&watch->aggregator->keyring, &secrets, error));
    watch->secrets = secrets;
    log_about(LOG_INFO, (struct log_topic){"secrets_changed"},
              "%s has changed, and now has %zu secret%s", path, secrets.count,
              plural(secrets.count));
    return 0;
}

/* Brings the aggregator's date and secrets up to date. Logs a failure, unless it did last time. */
static void refresh(struct secret_watch *watch)
{
    struct aggregator *aggregator = watch->aggregator;
    int64_t date_ms = clock_date_ms(); /* first, so that a pause never makes a token expire early */
    aggregator->clock_change_ms = date_ms - clock_ms() - aggregator->epoch_ms;
    struct muster_error error = {0};
    if (watch->can_read_again && reload_secrets(watch, &error) != 0 &&
        strcmp(error.message, watch->logged.message) != 0)
        log_about(LOG_WARNING, (struct log_topic){"secrets_unreadable"},
                  "keeping the secrets that were read last: %s", error.message);
    watch->logged = error;
}

static void *run_watch(void *argument)
{
    struct secret_watch *watch = argument;
    pthread_mutex_lock(&watch->mutex);
    while (!watch->is_stopping) {
        watch->reads_begun++;
        pthread_mutex_unlock(&watch->mutex);
        refresh(watch);
        pthread_mutex_lock(&watch->mutex);
        watch->reads_ended++;
        watch->is_slow = false;
        pthread_cond_broadcast(&watch->changed);
        struct timespec until = time_from_now(CLOCK_MONOTONIC, READ_INTERVAL_MS);
        while (!watch->is_stopping && watch->reads_wanted <= watch->reads_ended &&
               pthread_cond_timedwait(&watch->changed, &watch->mutex, &until) == 0) {
        }
    }
    pthread_mutex_unlock(&watch->mutex);
    return NULL;
}

int secret_watch_start(struct aggregator *aggregator, const struct secret_file *file,
                       struct secret_watch **out, struct muster_error *error)
{
    if (!file->path)
        return 0;
    struct secret_watch *watch = malloc(sizeof *watch);
    if (!watch)
        return FAIL_MEMORY(error);
    *watch = (struct secret_watch){aggregator, *file, .secrets = aggregator->keyring.secrets,
                                   .can_read_again = is_regular_file(file->path),
                                   .mutex = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&watch->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (pthread_create(&watch->thread, NULL, run_watch, watch) != 0) {
        free(watch);
        return FAIL_START(error, "cannot start the thread muster-secrets");
    }
    pthread_setname_np(watch->thread, "muster-secrets");
    *out = watch;
    return 0;
}

void secret_watch_catch_up(struct secret_watch *watch)
{
    if (!watch)
        return;
    struct timespec until = time_from_now(CLOCK_MONOTONIC, CATCH_UP_MS);
    pthread_mutex_lock(&watch->mutex);
    uint64_t wanted = watch->reads_wanted = watch->reads_begun + 1;
    pthread_cond_broadcast(&watch->changed);
    while (!watch->is_slow && watch->reads_ended < wanted)
        if (pthread_cond_timedwait(&watch->changed, &watch->mutex, &until) != 0)
            watch->is_slow = watch->reads_ended < wanted;
    pthread_mutex_unlock(&watch->mutex);
}

void secret_watch_stop(struct secret_watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->mutex);
    watch->is_stopping = true;
    pthread_cond_broadcast(&watch->changed);
    pthread_mutex_unlock(&watch->mutex);
    pthread_join(watch->thread, NULL);
    pthread_cond_destroy(&watch->changed);
    free(watch);
}
