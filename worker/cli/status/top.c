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
    struct api_client client;
    int64_t interval_ms;
    int64_t count; /* 0 for no end */
};

/* Fetches the totals, the open datasets and the workers into `document`. */
static int fetch_snapshot(struct top *top, json_t *document, struct muster_error *error)
{
    TRY(api_client_fetch_totals(&top->client, document, error));
    TRY(api_client_fetch_list(&top->client, "datasets", "&state=open", document, error));
    return api_client_fetch_list(&top->client, "workers", "", document, error);
}

/* Whether any of the datasets names this worker as the rank that it is waiting for. */
static bool is_straggler(const json_t *worker, const json_t *datasets)
{
    for (size_t i = 0; i < json_array_size(datasets); i++) {
        const json_t *dataset = json_array_get(datasets, i);
        const json_t *straggler = json_object_get(dataset, "straggler");
        if (json_is_object(straggler) &&
            member_number(straggler, "rank") == member_number(worker, "rank") &&
            member_number(dataset, "launch") == member_number(worker, "launch") &&
            strcmp(member_text(dataset, "job"), member_text(worker, "job")) == 0)
            return true;
    }
    return false;
}

/* Returns a new JSON list of the workers, for the caller to free, with stragglers first and then
 * those that are disconnected or lost, since not all may fit on the screen. */
static json_t *sort_workers_by_urgency(const json_t *workers, const json_t *datasets)
{
    static const char *const states[] = {NULL, "disconnected", "lost", "connected", "left"};
    json_t *sorted = json_array();
    for (size_t group = 0; group < COUNT_OF(states); group++) {
        for (size_t i = 0; i < json_array_size(workers); i++) {
            json_t *worker = json_array_get(workers, i);
            if (states[group] ? strcmp(member_text(worker, "state"), states[group]) == 0 &&
                                    !is_straggler(worker, datasets)
                              : is_straggler(worker, datasets))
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

/* How many table rows still fit under `text` on a screen of `height` lines, allowing for the
 * table's heading and margins. At least 1. */
static size_t table_lines_left(struct buffer *text, size_t height)
{
    size_t used = count_lines(text) + TABLE_OVERHEAD_LINES;
    return height > used ? height - used : 1;
}

/* Appends the totals and the tables of ports, datasets and workers, shortened to fit `height`
 * lines. */
static void format_snapshot(struct buffer *out, const json_t *document, size_t height)
{
    const json_t *datasets = json_object_get(document, "datasets");
    format_totals(out, json_object_get(document, "totals"));
    format_nics_table(out, json_object_get(document, "totals"),
                      table_lines_left(out, height) / 4 + 1);
    size_t lines_left = table_lines_left(out, height);
    buffer_printf(out, "\n");
    if (json_array_size(datasets))
        format_datasets_table(out, datasets, lines_left / 2 + 1);
    else
        buffer_printf(out, "No dataset is open.\n");
    json_t *workers = sort_workers_by_urgency(json_object_get(document, "workers"), datasets);
    if (json_array_size(workers)) {
        lines_left = table_lines_left(out, height);
        buffer_printf(out, "\n");
        format_workers_table(out, workers, lines_left);
    }
    json_decref(workers);
}

/* Fetches the totals, open datasets and workers, and prints them as plain text or JSON. With
 * `follows_another`, the text begins with a blank line. */
static int print_snapshot(struct top *top, bool follows_another, struct muster_error *error)
{
    json_t *document = json_object();
    struct buffer text = {0};
    int status = fetch_snapshot(top, document, error);
    if (status == 0) {
        buffer_printf(&text, "%s", follows_another ? "\n" : "");
        format_snapshot(&text, document, SIZE_MAX);
        status = api_client_print(&top->client, document, &text, error);
    }
    buffer_free(&text);
    json_decref(document);
    return status;
}

/* Fetches and prints the aggregator's status --count times, or else once, sleeping for --interval
 * in between. */
static int print_snapshots(struct top *top, struct muster_error *error)
{
    for (int64_t done = 0; done < MAX(top->count, 1); done++) {
        if (done)
            poll(NULL, 0, (int)MIN(top->interval_ms, INT32_MAX));
        TRY(print_snapshot(top, done > 0, error));
    }
    return 0;
}

/* Fetches the totals, open datasets and workers, and draws them on the screen. If the fetch fails
 * it draws the error instead, since the aggregator may be restarting. */
static void draw_snapshot(struct top *top)
{
    json_t *document = json_object();
    struct buffer text = {0};
    struct muster_error error;
    const char *address = top->client.credentials.address;
    buffer_printf(&text, "Muster at ");
    text_escape(&text, address, strlen(address), SIZE_MAX);
    buffer_printf(&text, ", every %g s; q quits\n", seconds_of(top->interval_ms));
    if (fetch_snapshot(top, document, &error) == 0)
        format_snapshot(&text, document, screen_height());
    else
        text_escape(&text, error.message, strlen(error.message), sizeof error.message);
    screen_draw(buffer_text(&text));
    buffer_free(&text);
    json_decref(document);
}

/* Takes over the terminal, and redraws the aggregator's status at each interval until the user
 * quits. */
static int draw_until_quit(struct top *top, struct muster_error *error)
{
    /* Try once first, so that a wrong address or token is an ordinary error. */
    json_t *document = json_object();
    int status = api_client_fetch_list(&top->client, "jobs", "", document, error);
    json_decref(document);
    TRY(status);
    struct screen screen;
    TRY(screen_open(&screen, error));
    do
        draw_snapshot(top);
    while (screen_wait(&screen, clock_ms() + top->interval_ms));
    screen_close(&screen);
    return 0;
}

/* Checks the flags, and then redraws the status on the terminal until the user quits. With --json,
 * --count or no terminal, it prints the status instead. */
static int run_top(struct top *top, const char *interval, const char *count, char **operands,
                   struct muster_error *error)
{
    if (operands[0])
        return FAIL(error, MUSTER_E_INVALID, "top takes only flags; choose a job with --job");
    if (interval)
        TRY(setting_duration(interval, "--interval", MIN_INTERVAL_MS, &top->interval_ms, error));
    if (count)
        TRY(setting_integer(count, "--count", 1, INT64_MAX, &top->count, error));
    TRY(api_client_init(&top->client, error));
    bool live = screen_is_possible() && !top->client.json && !count;
    return live ? draw_until_quit(top, error) : print_snapshots(top, error);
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
    struct flag flags[2 + API_CLIENT_FLAGS] = {
        {"--interval", "TIME", "between looks (1s)", &interval},
        {"--count", "N", "how many times to print (1)", &count},
    };
    api_client_describe_flags(&top.client, flags + 2);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0 ||
        run_top(&top, interval, count, argv, &error) != 0)
        return command_report_error(&error);
    return EXIT_SUCCESS;
}
