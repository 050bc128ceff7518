#include <stdlib.h>

#include "worker/cli/status/status.h"

/* Appends the text of `muster stats` for the fetched JSON: the aggregator's totals, tables of its
 * RDMA ports, jobs and workers if there are any, and why workers fell back to slower paths. */
static void format_stats(struct buffer *out, const json_t *document)
{
    const json_t *jobs = json_object_get(document, "jobs");
    const json_t *workers = json_object_get(document, "workers");
    format_totals(out, json_object_get(document, "totals"));
    format_nics_table(out, json_object_get(document, "totals"), SIZE_MAX);
    if (json_array_size(jobs)) {
        buffer_printf(out, "\n");
        format_jobs_table(out, jobs);
    }
    if (json_array_size(workers)) {
        buffer_printf(out, "\n");
        format_workers_table(out, workers, SIZE_MAX);
        format_fallback_reasons(out, workers);
    }
}

/* Fetches the aggregator's totals, jobs and workers into `document`, and formats them in `text`.
 * Prints the first for --json, and else the second. Fails if there is an operand. */
static int run_stats(struct api_client *client, char **operands, json_t *document,
                     struct buffer *text, struct muster_error *error)
{
    if (operands[0])
        return FAIL(error, MUSTER_E_INVALID, "stats takes only flags; choose a job with --job");
    TRY(api_client_init(client, error));
    TRY(api_client_fetch_totals(client, document, error));
    TRY(api_client_fetch_list(client, "jobs", "", document, error));
    TRY(api_client_fetch_list(client, "workers", "", document, error));
    format_stats(text, document);
    return api_client_print(client, document, text, error);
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
    struct api_client client = {0};
    struct flag flags[API_CLIENT_FLAGS];
    api_client_describe_flags(&client, flags);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0)
        return command_report_error(&error);
    json_t *document = json_object();
    struct buffer text = {0};
    int status = run_stats(&client, argv, document, &text, &error);
    buffer_free(&text);
    json_decref(document);
    return status == 0 ? EXIT_SUCCESS : command_report_error(&error);
}
