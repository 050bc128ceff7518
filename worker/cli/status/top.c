#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/setting.h"
#include "common/base/text.h"
#include "worker/cli/status/screen.h"
#include "worker/cli/status/status.h"

enum { DEFAULT_INTERVAL_MS = 1000, MIN_INTERVAL_MS = 100 };

/* Each table has a blank line, its headings, and perhaps a line that counts the rest. */
enum { TABLE_OVERHEAD_LINES = 3 };

struct top {
    struct watch watch;
    int64_t interval_ms;
    int64_t count; /* 0 for no end */
};

static int fetch(struct top *top, json_t *document, struct muster_error *error)
{
    TRY(watch_fetch_totals(&top->watch, document, error));
    TRY(watch_fetch_list(&top->watch, "datasets", "&state=open", document, error));
    return watch_fetch_list(&top->watch, "workers", "", document, error);
}

static bool straggles(const json_t *worker, const json_t *datasets)
{
    for (size_t i = 0; i < json_array_size(datasets); i++) {
        const json_t *dataset = json_array_get(datasets, i);
        const json_t *straggler = json_object_get(dataset, "straggler");
        if (json_is_object(straggler) &&
            number_at(straggler, "rank") == number_at(worker, "rank") &&
            strcmp(text_at(dataset, "job"), text_at(worker, "job")) == 0)
            return true;
    }
    return false;
}

/* Not all may fit, so stragglers come first, and then those in trouble. */
static json_t *by_urgency(const json_t *workers, const json_t *datasets)
{
    static const char *const states[] = {NULL, "disconnected", "lost", "connected", "left"};
    json_t *sorted = json_array();
    for (size_t turn = 0; turn < COUNT_OF(states); turn++) {
        for (size_t i = 0; i < json_array_size(workers); i++) {
            json_t *worker = json_array_get(workers, i);
            if (states[turn] ? strcmp(text_at(worker, "state"), states[turn]) == 0 &&
                                   !straggles(worker, datasets)
                             : straggles(worker, datasets))
                json_array_append(sorted, worker);
        }
    }
    return sorted;
}

static size_t count_lines(struct buffer *text)
{
    size_t count = 0;
    for (const char *at = buffer_text(text); *at; at++)
        count += *at == '\n';
    return count;
}

static size_t room_for_items(struct buffer *text, size_t height)
{
    size_t used = count_lines(text) + TABLE_OVERHEAD_LINES;
    return height > used ? height - used : 1;
}

static void describe(struct buffer *out, const json_t *document, size_t height)
{
    const json_t *datasets = json_object_get(document, "datasets");
    view_totals(out, json_object_get(document, "totals"));
    size_t room = room_for_items(out, height);
    buffer_printf(out, "\n");
    if (json_array_size(datasets))
        view_datasets(out, datasets, room / 2 + 1);
    else
        buffer_printf(out, "No dataset is open.\n");
    json_t *workers = by_urgency(json_object_get(document, "workers"), datasets);
    if (json_array_size(workers)) {
        room = room_for_items(out, height);
        buffer_printf(out, "\n");
        view_workers(out, workers, room);
    }
    json_decref(workers);
}

static int print_once(struct top *top, bool follows_another, struct muster_error *error)
{
    json_t *document = json_object();
    struct buffer text = {0};
    int status = fetch(top, document, error);
    if (status == 0) {
        buffer_printf(&text, "%s", follows_another ? "\n" : "");
        describe(&text, document, SIZE_MAX);
        status = watch_print(&top->watch, document, &text, error);
    }
    buffer_free(&text);
    json_decref(document);
    return status;
}

static int print_repeatedly(struct top *top, struct muster_error *error)
{
    for (int64_t done = 0; done < MAX(top->count, 1); done++) {
        if (done)
            poll(NULL, 0, (int)MIN(top->interval_ms, INT32_MAX));
        TRY(print_once(top, done > 0, error));
    }
    return 0;
}

/* An aggregator that restarts is worth waiting for, so a failure is shown and not the end. */
static void draw_once(struct top *top)
{
    json_t *document = json_object();
    struct buffer text = {0};
    struct muster_error error;
    buffer_printf(&text, "Muster at %s, every %g s; q quits\n", top->watch.credentials.address,
                  seconds_of(top->interval_ms));
    if (fetch(top, document, &error) == 0)
        describe(&text, document, screen_height());
    else
        text_escape(&text, error.message, strlen(error.message), sizeof error.message);
    screen_draw(buffer_text(&text));
    buffer_free(&text);
    json_decref(document);
}

static int draw_repeatedly(struct top *top, struct muster_error *error)
{
    /* A wrong address or token is better told in a line than on a screen. */
    json_t *document = json_object();
    int status = watch_fetch_list(&top->watch, "jobs", "", document, error);
    json_decref(document);
    TRY(status);
    struct screen screen;
    TRY(screen_open(&screen, error));
    do
        draw_once(top);
    while (screen_wait(&screen, clock_ms() + top->interval_ms));
    screen_close(&screen);
    return 0;
}

static int run(struct top *top, const char *interval, const char *count, char **operands,
               struct muster_error *error)
{
    if (operands[0])
        return FAIL(error, MUSTER_E_INVALID, "top takes only flags; choose a job with --job");
    if (interval)
        TRY(setting_duration(interval, "--interval", MIN_INTERVAL_MS, &top->interval_ms, error));
    if (count)
        TRY(setting_integer(count, "--count", 1, INT64_MAX, &top->count, error));
    TRY(watch_start(&top->watch, error));
    bool live = screen_is_possible() && !top->watch.json && !count;
    return live ? draw_repeatedly(top, error) : print_repeatedly(top, error);
}

int command_top(char **argv)
{
    static const struct usage usage = {
        "top [FLAGS]",
        "Shows rates, open datasets and workers as they change, with stragglers first. If it is\n"
        "piped, or given --json or --count, it prints them instead.",
        false,
    };
    struct top top = {.interval_ms = DEFAULT_INTERVAL_MS};
    const char *interval = NULL;
    const char *count = NULL;
    struct flag flags[2 + WATCH_FLAGS] = {
        {"--interval", "TIME", "between looks (1s)", &interval},
        {"--count", "N", "how many times to print (1)", &count},
    };
    watch_describe_flags(&top.watch, flags + 2);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0 ||
        run(&top, interval, count, argv, &error) != 0)
        return command_report_error(&error);
    return EXIT_SUCCESS;
}
