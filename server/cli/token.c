/* `muster token`. */
#include <stdio.h>
#include <stdlib.h>

#include "server/cli/cli.h"

int command_token(char **argv)
{
    static const struct usage usage = {
        "token [--secret-file FILE] JOB | --admin | --metrics",
        "Prints the token that admits workers to JOB, and to no other job, on every aggregator\n"
        "that has the same secret. Give it to them as MUSTER_TOKEN, or in MUSTER_TOKEN_FILE.",
        false,
    };
    const char *path = NULL;
    const char *admin = NULL;
    const char *metrics = NULL;
    const struct flag flags[] = {
        {"--secret-file", "FILE", "the aggregator's secret (~/.config/muster/secret)", &path},
        {"--admin", NULL, "the token that watches every job, and admits no worker", &admin},
        {"--metrics", NULL, "the token that opens only /metrics, for Prometheus", &metrics},
    };
    struct muster_error error;
    int status = flags_parse(&usage, flags, COUNT_OF(flags), argv, &error);
    if (status == 0 && (!!admin + !!metrics + !!argv[0] != 1 || (argv[0] && argv[1])))
        status = FAIL(&error, MUSTER_E_INVALID,
                      "name one job, as in `muster token my-job`, or give --admin or --metrics");
    char token[MAX_TOKEN_BYTES + 1];
    struct token_claims claims = {.metrics_only = metrics != NULL};
    if (status != 0 || token_from_secret(path, argv[0], claims, token, &error) != 0)
        return command_report_error(&error);
    return puts(token) >= 0 && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
