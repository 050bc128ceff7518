#include <stdlib.h>

#include "worker/cli/status/status.h"

static void describe(struct buffer *out, const json_t *document)
{
    const json_t *jobs = json_object_get(document, "jobs");
    const json_t *workers = json_object_get(document, "workers");
    view_totals(out, json_object_get(document, "totals"));
    if (json_array_size(jobs)) {
        buffer_printf(out, "\n");
        view_jobs(out, jobs);
    }
    if (json_array_size(workers)) {
        buffer_printf(out, "\n");
        view_workers(out, workers, SIZE_MAX);
        view_notes(out, workers);
    }
}

static int report(struct watch *watch, char **operands, json_t *document, struct buffer *text,
                  struct muster_error *error)
{
    if (operands[0])
        return FAIL(error, MUSTER_E_INVALID, "stats takes only flags; choose a job with --job");
    TRY(watch_start(watch, error));
    TRY(watch_fetch_totals(watch, document, error));
    TRY(watch_fetch_list(watch, "jobs", "", document, error));
    TRY(watch_fetch_list(watch, "workers", "", document, error));
    describe(text, document);
    return watch_print(watch, document, text, error);
}

int command_stats(char **argv)
{
    static const struct usage usage = {
        "stats [FLAGS]",
        "Prints the aggregator's totals, its jobs, and the workers of each job's last launch, "
        "even\n"
        "those that have left. A job's token shows that job alone.",
        false,
    };
    struct watch watch = {0};
    struct flag flags[WATCH_FLAGS];
    watch_describe_flags(&watch, flags);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0)
        return command_report_error(&error);
    json_t *document = json_object();
    struct buffer text = {0};
    int status = report(&watch, argv, document, &text, &error);
    buffer_free(&text);
    json_decref(document);
    return status == 0 ? EXIT_SUCCESS : command_report_error(&error);
}
