#include <errno.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "server/runtime/desk/inside.h"

/* For each part of time that it has had the aggregator's lock, it rests for this many. A shorter
 * rest than the least is saved up, since a sleep costs more than that. */
enum { REST_PARTS = 9, MIN_REST_NS = 1000000, MAX_REST_NS = 999999999 };

struct reply desk_answer(struct desk *desk, const char *target, const char *token)
{
    int64_t rest_ns = desk->admin.held_ns * REST_PARTS;
    if (rest_ns >= MIN_REST_NS) {
        /* It may have been suspended with the lock, and a health probe will not wait for long. */
        int64_t left_ns = MIN(rest_ns, MAX_REST_NS) - (clock_ms() - desk->answered_at) * 1000000;
        if (left_ns > 0)
            nanosleep(&(struct timespec){.tv_nsec = left_ns}, NULL);
        desk->admin.held_ns = 0;
    }
    struct reply reply = admin_answer(&desk->admin, target, token, clock_ms());
    desk->answered_at = clock_ms();
    return reply;
}

static void measure(struct admin *admin, struct stats *stats)
{
    const struct desk *desk = CONTAINER_OF(admin, struct desk, admin);
    char pages[256]; /* the whole size, the resident size, and more */
    if (setting_read_file("/proc/self/statm", "statm", pages, sizeof pages, NULL) == 0)
        stats->memory_resident_bytes =
            strtod(strchrnul(pages, ' '), NULL) * (double)sysconf(_SC_PAGESIZE);
    struct statvfs disk;
    if (statvfs(desk->disk_path, &disk) == 0) {
        stats->disk_free_bytes = (double)disk.f_bavail * (double)disk.f_frsize;
        stats->disk_size_bytes = (double)disk.f_blocks * (double)disk.f_frsize;
    }
}

static void *run(void *argument)
{
    struct desk *desk = argument;
    event_base_loop(desk->base, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static int start(struct desk *desk, const char *http, struct muster_error *error)
{
    desk->base = event_base_new();
    if (!desk->base)
        return FAIL_ERRNO(error, "cannot make an event loop");
    TRY(watchers_init(desk, error));
    TRY(inquiries_init(desk, error));
    if (http)
        TRY(http_start(desk, http, error));
    errno = pthread_create(&desk->thread, NULL, run, desk);
    if (errno)
        return FAIL_ERRNO(error, "cannot start the thread that answers admins");
    desk->running = true;
    pthread_setname_np(desk->thread, "muster-desk");
    return 0;
}

int desk_start(struct aggregator *aggregator, const struct desk_config *config, struct desk **out,
               struct muster_error *error)
{
    struct desk *desk = malloc(sizeof *desk);
    if (!desk)
        return FAIL_MEMORY(error);
    *desk = (struct desk){{aggregator, RECOVERING, clock_ms(), config->memory_budget, measure},
                          config->disk_path};
    pthread_mutex_init(&desk->lock, NULL);
    int status = start(desk, config->http, error);
    if (status == 0)
        *out = desk;
    else
        desk_stop(desk);
    return status;
}

void desk_set_readiness(struct desk *desk, enum readiness readiness)
{
    desk->admin.readiness = readiness;
}

struct answerer *desk_answerer(struct desk *desk)
{
    return &desk->answerer;
}

const char *desk_http_address(const struct desk *desk)
{
    return desk->http ? desk->http_address : NULL;
}

void desk_stop(struct desk *desk)
{
    if (!desk)
        return;
    if (desk->running) {
        event_base_loopexit(desk->base, NULL);
        pthread_join(desk->thread, NULL);
    }
    inquiries_free(desk);
    watchers_free(desk);
    if (desk->http)
        evhttp_free(desk->http);
    if (desk->base)
        event_base_free(desk->base);
    pthread_mutex_destroy(&desk->lock);
    free(desk);
}
