#include "worker/api/renewal.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/token/given.h"

enum {
    DAY_SECONDS = 24 * 60 * 60,
    /* Slurm gives a job that has no time limit an end that is a year from its start. */
    UNLIMITED_SECONDS = 180 * DAY_SECONDS,
    /* Near the token's end, the file is read this many times in the time that is left. */
    READS = 20,
    MIN_READ_INTERVAL_MS = 100,
    MAX_READ_WAIT_MS = 1000,
    /* A refused token is tried again after this, since a damaged handshake looks the same. */
    RETRY_MS = 5000,
};

void renewal_init(struct renewal *renewal, const struct client *client)
{
    if (token_file_path(renewal->file.path, NULL) != 0)
        renewal->file.path[0] = '\0';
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

/* Reads the token file, waiting no longer than between two heartbeats. Returns whether the read has
 * ended. */
static bool read_file(struct renewal *renewal, const struct client *client)
{
    int64_t wait_ms =
        client->logins ? MIN(client->lease_ms / 10, MAX_READ_WAIT_MS) : MAX_READ_WAIT_MS;
    bool has_ended = token_file_refresh(&renewal->file, wait_ms);
    renewal->follows_file |=
        renewal->file.has_token && tokens_equal(&renewal->file.token, &renewal->accepted);
    return has_ended;
}

bool renewal_replace_refused(struct renewal *renewal, struct client *client, int64_t now)
{
    bool read_has_ended = read_file(renewal, client);
    const struct token *next = &renewal->file.token;
    if (!renewal->file.has_token || !can_replace(renewal, &client->token, next, now)) {
        next = &renewal->accepted;
        if (!renewal->logins || !can_replace(renewal, &client->token, next, now))
            return !read_has_ended;
    }
    renewal->refused = client->token;
    renewal->refused_at = now;
    client->token = *next;
    return true;
}

/* A token's expiry in milliseconds since 1970, or NEVER. */
static int64_t expiry_ms(const struct token_claims *claims)
{
    return claims->expires_at ? claims->expires_at * 1000 : NEVER;
}

/* The date, in milliseconds, from which a token is near its end, or NEVER. That is at once if the
 * job's time limit is later than the expiry and it has no token file, since only a new start can
 * help it. Otherwise it is the last quarter of the token's life, but at most a day, and not before
 * an earlier time limit, which a job may pass if it is raised. */
static int64_t near_end_from(const struct renewal *renewal, const struct token_claims *claims)
{
    if (!claims->expires_at)
        return NEVER;
    bool may_outlive = renewal->job_ends_at > claims->expires_at;
    if (may_outlive && !renewal->file.path[0])
        return 0;
    int64_t notice_ms = MIN(claims->expires_at - claims->issued_at, 4 * DAY_SECONDS) * 1000 / 4;
    return MAX(expiry_ms(claims) - notice_ms, may_outlive ? 0 : renewal->job_ends_at * 1000);
}

/* Whether to leave a token that still works for the file's. Near its end, one that lasts longer is
 * better. So is one of another secret, as after a rotation, unless the client never had the file's
 * token: the file's may then be the older one, or be for another aggregator. */
static bool prefers_files_token(const struct renewal *renewal, const struct token *current,
                                int64_t date_ms, int64_t now)
{
    const struct token *next = &renewal->file.token;
    if (!renewal->file.has_token || !can_replace(renewal, current, next, now) ||
        expiry_ms(&next->claims) <= date_ms)
        return false;
    if (renewal->follows_file && next->claims.secret_id != current->claims.secret_id)
        return true;
    return date_ms >= near_end_from(renewal, &current->claims) &&
           expiry_ms(&next->claims) > expiry_ms(&current->claims);
}

/* The time at which a logged-in client is to read the file again, or NEVER. */
static int64_t next_read_at(const struct renewal *renewal, const struct client *client)
{
    const struct token_claims *claims = &client->token.claims;
    int64_t due = renewal->file.path[0] ? renewal->read_at + client->lease_ms : NEVER;
    if (!claims->expires_at)
        return due;
    int64_t near_end = near_end_from(renewal, claims) - client->aggregator_epoch_ms;
    if (renewal->read_at < near_end)
        return MIN(due, near_end);
    int64_t left_ms = expiry_ms(claims) - client->aggregator_epoch_ms - renewal->read_at;
    return MIN(due, renewal->read_at + MAX(left_ms / READS, MIN_READ_INTERVAL_MS));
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
            renewal->file.path[0]
                ? "by then, replace the token in MUSTER_TOKEN_FILE with one from"
                : "if it needs longer, start it with MUSTER_TOKEN_FILE, which is read "
                  "again, or with a later token from",
            claims->job);
}

int64_t renewal_step(struct renewal *renewal, struct client *client, int64_t now)
{
    if (!client->logins)
        return NEVER;
    bool is_logged_in = client->state == CLIENT_LOGGED_IN;
    bool is_first_step = !renewal->logins;
    if (is_logged_in && renewal->logins != client->logins) {
        renewal->logins = client->logins;
        renewal->accepted = client->token;
    }
    const struct token_claims *claims = &client->token.claims;
    int64_t date_ms = now + client->aggregator_epoch_ms;
    bool has_expired = date_ms >= expiry_ms(claims);
    if (is_logged_in && (is_first_step || now >= next_read_at(renewal, client) ||
                         (has_expired && !renewal->expired_at))) {
        renewal->read_at = now;
        read_file(renewal, client);
        if (prefers_files_token(renewal, &client->token, date_ms, now)) {
            client->token = renewal->file.token;
            client_reconnect(client, now);
            return now;
        }
        if (date_ms >= near_end_from(renewal, claims) && !client->hello.reader &&
            client->hello.rank == 0)
            warn_of_expiry(renewal, claims);
    }
    renewal->expired_at = has_expired ? claims->expires_at : 0;
    int64_t expiry = claims->expires_at && !has_expired ? now + expiry_ms(claims) - date_ms : NEVER;
    return is_logged_in ? MIN(next_read_at(renewal, client), expiry) : expiry;
}

int renewal_fail_expired(const struct renewal *renewal, int64_t expired_at,
                         struct muster_error *error)
{
    struct token_claims claims = {.expires_at = expired_at};
    memcpy(claims.job, renewal->job, sizeof claims.job);
    return token_check_expiry(&claims, NEVER, error);
}
