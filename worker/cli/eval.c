/* `muster eval`: further metrics of a sealed dataset. It is a client of libworker like any other.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/metrics/metric.h"
#include "worker/cli/dataset_flags.h"
#include "worker/cli/login.h"
#include "worker/cli/print_metrics.h"

struct eval_request {
    struct login login;
    struct dataset_flags flags;
    const char *json;
    const char *list;

    const char *dataset;
    struct muster_metric_spec metrics[MAX_METRICS];
    size_t metric_count;
};

/* Prints the signature of every metric, for --list. Returns the command's exit status. */
static int list_metrics(void)
{
    for (const struct metric_kind *const *kind = metric_registry; *kind; kind++) {
        struct buffer form = {0};
        metric_describe(*kind, &form);
        puts(buffer_text(&form));
        buffer_free(&form);
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Splits NAME=EXPRESSION in place, into a spec that points into `word`. If no "=" comes before the
 * "(", the whole word is both the name and the expression. */
static struct muster_metric_spec parse_metric_operand(char *word)
{
    char *end = word + strcspn(word, "=(");
    if (*end != '=')
        return (struct muster_metric_spec){word, word};
    *end = '\0';
    return (struct muster_metric_spec){word, end + 1};
}

/* Stores the command line's operands in the request: the dataset's name, and then the metrics.
 * Fails if there is no name, or too many metrics. */
static int parse_operands(char **operands, struct eval_request *request, struct muster_error *error)
{
    request->dataset = *operands++;
    if (!request->dataset)
        return FAIL(error, MUSTER_E_INVALID,
                    "name a dataset, as in `muster eval val 'auroc(score, label)'`");
    for (; *operands; operands++) {
        if (request->metric_count == MAX_METRICS)
            return FAIL(error, MUSTER_E_LIMIT, "ask for at most %d metrics at once", MAX_METRICS);
        request->metrics[request->metric_count++] = parse_metric_operand(*operands);
    }
    return 0;
}

/* Attaches to the requested dataset, waits for it, and gives a result for the caller to free. That
 * holds the requested metrics or, if there are none, those that the dataset was opened with. */
static int fetch_metrics(muster_worker *reader, const struct eval_request *request,
                         muster_result **out, struct muster_error *error)
{
    struct dataset_choice choice;
    TRY(dataset_flags_parse(&request->flags, &choice, error));
    muster_dataset *dataset;
    TRY(muster_attach(reader, request->dataset, choice.step, choice.generation, &dataset, error));
    uint32_t flags = choice.partial ? MUSTER_PARTIAL : 0;
    if (request->metric_count == 0)
        return muster_wait(dataset, choice.timeout_ms, flags, out, error);

    muster_result *rows;
    TRY(muster_wait(dataset, choice.timeout_ms, flags | MUSTER_UNPUBLISHED, &rows, error));
    int status = muster_eval(rows, request->metrics, request->metric_count, MUSTER_DEFAULT_TIMEOUT,
                             out, error);
    muster_result_free(rows);
    return status;
}

/* Prints why a metric failed, which may be a traceback. Its later lines are indented, so that none
 * passes for a message of its own. */
static void print_failure(const char *note)
{
    for (const char *prefix = "muster: "; *note; prefix = *note == ' ' ? "" : "  ") {
        int length = (int)strcspn(note, "\n");
        text_print_line(stderr, "%s%.*s", prefix, length, note);
        note += length + (note[length] == '\n');
    }
}

/* Prints a result's metrics, as text or JSON, and on standard error why any failed and whether the
 * result is partial. Returns the command's exit status, which is a failure if any metric failed. */
static int print_result(const struct eval_request *request, const struct muster_summary *summary)
{
    struct muster_error error;
    if (!summary->complete)
        text_print_line(stderr, "muster: this is a partial result: %s", summary->problem);
    int status = 0;
    if (request->json)
        status = print_metrics_json(summary, &error);
    else
        print_metrics_text(summary);
    if (status == 0 && fflush(stdout) != 0)
        status = FAIL_ERRNO(&error, "cannot print the result");
    if (status != 0)
        return command_report_error(&error);
    for (size_t i = 0; i < summary->metric_count; i++) {
        if (summary->metrics[i].status != 0) {
            print_failure(summary->metrics[i].note);
            status = summary->metrics[i].status;
        }
    }
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_eval(char **argv)
{
    static const struct usage usage = {
        "eval [FLAGS] DATASET [[NAME=]METRIC]...",
        "Computes metrics on a dataset's rows, or with none given prints those it was opened "
        "with.\n"
        "For example:\n\n"
        "  muster eval val 'auc=auroc(score, label, by=site, ci=0.95)'",
        false,
    };
    struct eval_request request = {0};
    struct flag flags[6 + LOGIN_FLAGS] = {
        {"--step", "N", "which pass (the one opened last)", &request.flags.step},
        {"--generation", "N", "which generation of that pass (the latest)",
         &request.flags.generation},
        {"--timeout", "SECONDS", "how long to wait for the seal (10m)", &request.flags.timeout},
        {"--partial", NULL, "accept the rows that are there now", &request.flags.partial},
        {"--json", NULL, "print JSON, with arrays in full", &request.json},
        {"--list", NULL, "print the form of every metric, and stop", &request.list},
    };
    login_describe_flags(&request.login, flags + 6);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0)
        return command_report_error(&error);
    if (request.list)
        return list_metrics();
    muster_worker *reader;
    if (parse_operands(argv, &request, &error) != 0 ||
        login_connect(&request.login, &reader, &error) != 0)
        return command_report_error(&error);
    muster_result *result = NULL;
    int exit_status = fetch_metrics(reader, &request, &result, &error) == 0
                          ? print_result(&request, muster_summary(result))
                          : command_report_error(&error);
    muster_result_free(result);
    muster_close(reader, MUSTER_DEFAULT_TIMEOUT, NULL);
    return exit_status;
}
