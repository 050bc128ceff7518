#include "worker/api/renewal.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/token/given.h"

enum {
    DAY_SECONDS = 24 * 60 * 60,
    /* Slurm gives a job that has no time limit an end that is a year away. */
    UNLIMITED_SECONDS = 360 * DAY_SECONDS,
    /* The file is read this many times in the time that is left, within these bounds. */
    READS = 20,
    MIN_READ_INTERVAL_MS = 100,
    MAX_READ_INTERVAL_MS = 60 * 1000,
    /* A refused token is tried again after this, since a damaged handshake looks the same. */
    RETRY_MS = 5000,
};

void renewal_init(struct renewal *renewal, const struct client *client)
{
    if (token_file_path(renewal->path, NULL) != 0)
        renewal->path[0] = '\0';
    memcpy(renewal->job, client->token.claims.job, sizeof renewal->job);
    const char *end = setting_variable("SLURM_JOB_END_TIME");
    if (end)
        setting_integer(end, "", 0, clock_date_ms() / 1000 + UNLIMITED_SECONDS,
                        &renewal->job_ends_at, NULL);
}

static bool tokens_equal(const struct token *a, const struct token *b)
{
    return memcmp(a->key, b->key, sizeof a->key) == 0 && strcmp(a->identity, b->identity) == 0;
}

/* Whether `token` may be tried in place of `current`: it is another one, for the same job and
 * access, and has not just been refused. */
static bool can_replace(const struct renewal *renewal, const struct token *current,
                        const struct token *token, int64_t now)
{
    return strcmp(token->claims.job, current->claims.job) == 0 &&
           token->claims.access == current->claims.access && !tokens_equal(token, current) &&
           (!tokens_equal(token, &renewal->refused) || now >= renewal->refused_at + RETRY_MS);
}

/* Reads the token file, and returns whether its token can replace `current`. A pipe is not read a
 * second time. */
static bool read_other_token(const struct renewal *renewal, const struct token *current,
                             int64_t now, struct token *out)
{
    struct stat status;
    char text[MAX_TOKEN_BYTES + 1];
    return stat(renewal->path, &status) == 0 && S_ISREG(status.st_mode) &&
           token_read_file(renewal->path, text, NULL) == 0 && token_parse(text, out, NULL) == 0 &&
           can_replace(renewal, current, out, now);
}

bool renewal_replace_refused(struct renewal *renewal, struct client *client, int64_t now)
{
    struct token next;
    if (!read_other_token(renewal, &client->token, now, &next)) {
        next = renewal->accepted;
        if (!renewal->logins || !can_replace(renewal, &client->token, &next, now))
            return false;
    }
    renewal->refused = client->token;
    renewal->refused_at = now;
    client->token = next;
    return true;
}

/* The date, in milliseconds, from which a token that expires is near its end. That is at once if
 * the job's time limit is later than the expiry. Otherwise it is the last quarter of the token's
 * life, but at most a day, and not before that limit, which a job may pass if it is raised. */
static int64_t near_end_from(const struct renewal *renewal, const struct token_claims *claims)
{
    if (renewal->job_ends_at > claims->expires_at)
        return 0;
    int64_t notice_ms = MIN(claims->expires_at - claims->issued_at, 4 * DAY_SECONDS) * 1000 / 4;
    return MAX(claims->expires_at * 1000 - notice_ms, renewal->job_ends_at * 1000);
}

/* Says on standard error that the token will expire, unless this process has said so. It cannot
 * wait for the program's next call, which may be hours away. */
static void warn_of_expiry(const struct renewal *renewal, const struct token_claims *claims)
{
    static _Atomic int64_t warned_of;
    if (atomic_exchange(&warned_of, claims->expires_at) == claims->expires_at)
        return;
    char time[TIME_TEXT_BYTES];
    dprintf(STDERR_FILENO,
            "muster: this job's token expires at %s%s, and the job can then push no more; %s "
            "`muster token %s`\n",
            token_format_time(claims->expires_at, time),
            renewal->job_ends_at > claims->expires_at ? ", before its Slurm time limit" : "",
            renewal->path[0] ? "by then, replace the token in MUSTER_TOKEN_FILE with one from"
                             : "if it needs longer, start it with MUSTER_TOKEN_FILE, which is read "
                               "again, or with a later token from",
            claims->job);
}

int64_t renewal_step(struct renewal *renewal, struct client *client, int64_t now)
{
    bool is_logged_in = client->state == CLIENT_LOGGED_IN;
    if (is_logged_in && renewal->logins != client->logins) {
        renewal->logins = client->logins;
        renewal->accepted = client->token;
    }
    const struct token_claims *claims = &client->token.claims;
    if (!claims->expires_at || !client->logins) {
        renewal->expired_at = 0;
        return NEVER;
    }
    int64_t date_ms = now + client->aggregator_epoch_ms;
    int64_t left_ms = claims->expires_at * 1000 - date_ms;
    int64_t read_at = MAX(renewal->read_at, now + near_end_from(renewal, claims) - date_ms);
    if (is_logged_in && (now >= read_at || (left_ms <= 0 && !renewal->expired_at))) {
        struct token next;
        if (read_other_token(renewal, &client->token, now, &next) &&
            (!next.claims.expires_at || next.claims.expires_at > claims->expires_at)) {
            client->token = next;
            client_reconnect(client, now);
            return now;
        }
        renewal->read_at = read_at =
            now + MAX(MIN(left_ms / READS, MAX_READ_INTERVAL_MS), MIN_READ_INTERVAL_MS);
        if (!client->hello.reader && client->hello.rank == 0)
            warn_of_expiry(renewal, claims);
    }
    renewal->expired_at = left_ms <= 0 ? claims->expires_at : 0;
    int64_t expiry = left_ms > 0 ? now + left_ms : NEVER;
    return is_logged_in ? MIN(read_at, expiry) : expiry;
}

int renewal_fail_expired(const struct renewal *renewal, int64_t expired_at,
                         struct muster_error *error)
{
    struct token_claims claims = {.expires_at = expired_at};
    memcpy(claims.job, renewal->job, sizeof claims.job);
    return token_check_expiry(&claims, NEVER, error);
}
