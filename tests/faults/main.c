#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "common/compute/budget.h"
#include "tests/faults/faults.h"

/* The scenario's large push needs more than half of this, so it spills. */
#define SMALL_BUDGET_BYTES (400 * KIB)

struct series {
    const char *name;
    bool of_disk;
    bool durable;
    bool lasting; /* every call from the nth on fails, as on a disk that is full */
};

static const struct series *series;
static size_t nth;
static size_t calls;

void fault_fail(const char *format, ...)
{
    fprintf(stderr, "%s, number %zu: ", series->name, nth);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1);
}

static bool is_nth(void)
{
    return rig.inside && (++calls == nth || (series->lasting && calls > nth));
}

/* Returns whether a worker was told of an error. */
static bool run_once(void)
{
    calls = 0;
    memory_disk_init(&rig.disk, series->of_disk ? is_nth : NULL);
    heap_fails = series->of_disk ? NULL : is_nth;
    /* Putting a call off until after the unlock takes memory. */
    rig.disk.may_block_under_lock = !series->of_disk;
    struct muster_error error = {0};
    int status = scenario_run(series->durable, &error);
    CHECK(status == 0 || calls >= nth, "nothing failed, but: %s", error.message);
    CHECK(status == 0 || error.message[0], "error %d has no message", status);
    heap_fails = NULL;
    rig.disk.fails = NULL;
    rig_stop();
    if (series->durable)
        scenario_check_recovery();
    memory_disk_free(&rig.disk);
    CHECK(heap_blocks_in_use() == 0, "%zu blocks have leaked", heap_blocks_in_use());
    return status != 0;
}

int main(void)
{
    static const struct series all[] = {
        {"one allocation"},
        {"one allocation, with a journal", .durable = true},
        {"every allocation from one on, with a journal", .durable = true, .lasting = true},
        {"one call to the disk", .of_disk = true},
        {"one call to the disk, with a journal", .of_disk = true, .durable = true},
        {"every call to the disk from one on, with a journal", true, true, true},
    };
    alarm(300);
    budget_set_limit(SMALL_BUDGET_BYTES);
    for (series = all; series < all + COUNT_OF(all); series++) {
        size_t errors = 0;
        nth = 0;
        do {
            nth++;
            errors += run_once();
        } while (calls >= nth);
        CHECK(errors > 0, "no fault had any effect");
        printf("%s: %zu faults, of which %zu were errors and the rest harmless\n", series->name,
               nth - 1, errors);
    }
    return 0;
}
