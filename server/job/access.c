#include "server/job/access.h"

enum { CHECK_INTERVAL_MS = 1000 };

/* Any request that is not listed needs a token with full access that has not expired. */
static const struct {
    uint32_t type;
    bool if_read_only;
    bool if_expired;
} allowed_requests[] = {
    {REQUEST_ATTACH, .if_read_only = true},
    {REQUEST_WAIT, .if_read_only = true}, /* but its handler refuses a claim */
    {REQUEST_READ, .if_read_only = true},
    {REQUEST_EVAL, .if_read_only = true},
    {REQUEST_PROGRESS, .if_read_only = true},
    {REQUEST_FLUSH, .if_read_only = true, .if_expired = true},
    {REQUEST_RELEASE, .if_read_only = true, .if_expired = true},
    {REQUEST_EXPECT, .if_expired = true},
    {REQUEST_FINISH, .if_expired = true},
    {REQUEST_ABORT, .if_expired = true},
};

/* Whether the token's secret is still accepted, but no longer signs. */
static bool has_old_secret(struct aggregator *aggregator, const struct token_claims *claims)
{
    return keyring_find(&aggregator->keyring, claims->secret_id, NULL) > 0;
}

static void count_use(struct aggregator *aggregator, const struct token_claims *claims)
{
    if (has_old_secret(aggregator, claims))
        counter_add(&aggregator->counters.old_secret_uses, 1);
}

int access_check_token(struct aggregator *aggregator, const struct token_claims *claims,
                       int64_t now, struct muster_error *error)
{
    TRY(token_check_current(&aggregator->keyring, claims, aggregator_date_ms(aggregator, now),
                            error));
    count_use(aggregator, claims);
    return 0;
}

int access_verify_token(struct aggregator *aggregator, const char *text, int64_t now,
                        struct token_claims *out, struct muster_error *error)
{
    TRY(token_verify(&aggregator->keyring, text, aggregator_date_ms(aggregator, now), out, error));
    count_use(aggregator, out);
    return 0;
}

int access_check_request(struct aggregator *aggregator, const struct token_claims *claims,
                         uint32_t type, int64_t now, struct muster_error *error)
{
    size_t i = 0;
    while (i < COUNT_OF(allowed_requests) && allowed_requests[i].type != type)
        i++;
    bool is_listed = i < COUNT_OF(allowed_requests);
    if (claims->access != ACCESS_FULL && !(is_listed && allowed_requests[i].if_read_only))
        return FAIL(error, MUSTER_E_DENIED, READ_ONLY_REFUSAL);
    if (is_listed && allowed_requests[i].if_expired)
        return 0;
    return token_check_expiry(claims, aggregator_date_ms(aggregator, now), error);
}

int access_check_session(const struct session *session, const struct token_claims *claims,
                         struct token_check *last, int64_t now, struct muster_error *error)
{
    struct job *job = session->job;
    struct aggregator *aggregator = job->aggregator;
    uint64_t version = aggregator->keyring.version;
    int64_t at = now - access_grace_ms(aggregator, session->launch != NULL);
    if (version == last->keyring_version && now < last->good_until &&
        token_check_expiry(claims, aggregator_date_ms(aggregator, at), NULL) == 0)
        return 0;
    *last = (struct token_check){version, now + CHECK_INTERVAL_MS};
    int status = access_check_token(aggregator, claims, at, error);
    if (status != 0)
        log_about(LOG_WARNING, (struct log_topic){"token_ended", job->context.name},
                  "disconnected a client: %s", error->message);
    else if (has_old_secret(aggregator, claims) &&
             atomic_exchange(&job->old_secret_logged, version) != version)
        log_about(LOG_INFO, (struct log_topic){"old_secret_used", job->context.name},
                  "a client still uses a token of an old secret");
    return status;
}
