/* `muster token`. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/setting.h"
#include "common/base/text.h"
#include "server/cli/cli.h"

enum { MIN_LIFETIME_MS = 1000 };

/* The values of the command's flags, or NULL. */
struct token_flags {
    const char *secret_file;
    const char *admin;
    const char *metrics;
    const char *expires;
    const char *read_only;
    const char *rotate;
    const char *retire;
};

/* Prints the token of a job, or for a NULL `job` the admin's. */
static int print_token(const struct token_flags *flags, const char *job, struct muster_error *error)
{
    struct token_claims claims = {.access = flags->read_only ? ACCESS_READ : ACCESS_FULL};
    if (flags->metrics)
        claims.access = ACCESS_METRICS;
    if (flags->expires) {
        int64_t lifetime_ms;
        TRY(setting_duration(flags->expires, "--expires", MIN_LIFETIME_MS, &lifetime_ms, error));
        int64_t now_ms = clock_date_ms();
        claims.issued_at = now_ms / 1000;
        claims.expires_at = (now_ms + lifetime_ms + 999) / 1000;
    }
    struct secret secret;
    char token[MAX_TOKEN_BYTES + 1];
    TRY(secret_for_signing(flags->secret_file, &secret, error));
    TRY(token_sign(&secret, job, claims, token, error));
    return puts(token) >= 0 && fflush(stdout) == 0 ? 0
                                                   : FAIL_ERRNO(error, "cannot print the token");
}

/* Rotates the secret or retires the old ones, and says what that means for tokens. */
static int edit_secrets(const struct token_flags *flags, struct muster_error *error)
{
    size_t old_count;
    TRY(secrets_edit(flags->secret_file, flags->rotate ? SECRETS_ROTATE : SECRETS_RETIRE,
                     &old_count, error));
    if (flags->rotate)
        puts("A new secret signs tokens. Older tokens work until `muster token --retire`.");
    else if (old_count)
        printf("Retired %zu old secret%s, whose tokens no longer work.\n", old_count,
               plural(old_count));
    else
        puts(
            "There is no old secret to retire. `muster token --rotate` makes the present one old.");
    return 0;
}

/* Does what the flags and the `operands` ask for, if that is one thing. */
static int run_token_command(const struct token_flags *flags, char **operands,
                             struct muster_error *error)
{
    bool edits = flags->rotate || flags->retire;
    int choices =
        !!operands[0] + !!flags->admin + !!flags->metrics + !!flags->rotate + !!flags->retire;
    if (edits && (choices > 1 || flags->expires || flags->read_only))
        return FAIL(error, MUSTER_E_INVALID,
                    "--rotate and --retire concern every job, and each goes with no other "
                    "argument but --secret-file");
    if (choices != 1 || (operands[0] && operands[1]))
        return FAIL(error, MUSTER_E_INVALID,
                    "name one job, as in `muster token my-job`, or give --admin or --metrics");
    return edits ? edit_secrets(flags, error) : print_token(flags, operands[0], error);
}

int command_token(char **argv)
{
    static const struct usage usage = {
        "token [OPTIONS] JOB | --admin | --metrics | --rotate | --retire",
        "Prints the token that admits workers to JOB, and to no other job, on every aggregator\n"
        "that has the same secret. Give it to them as MUSTER_TOKEN, or in MUSTER_TOKEN_FILE.",
        false,
    };
    struct token_flags given = {0};
    const struct flag flags[] = {
        {"--secret-file", "FILE", "the aggregator's secret (~/.config/muster/secret)",
         &given.secret_file},
        {"--expires", "TIME", "how long it works, such as 12h or 30d (for ever)", &given.expires},
        {"--read-only", NULL, "it reads the job's datasets, and changes nothing", &given.read_only},
        {"--admin", NULL, "the token that watches every job, and admits no worker", &given.admin},
        {"--metrics", NULL, "the token that opens only /metrics, for Prometheus", &given.metrics},
        {"--rotate", NULL, "sign with a new secret; older tokens go on working", &given.rotate},
        {"--retire", NULL, "remove the older secrets, which ends their tokens", &given.retire},
    };
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0 ||
        run_token_command(&given, argv, &error) != 0)
        return command_report_error(&error);
    return EXIT_SUCCESS;
}
