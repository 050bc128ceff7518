#include "server/base/audit.h"

#include <pthread.h>
#include <stdio.h>

/* With this, a whole line fits in PIPE_BUF however it is escaped, so its write does not wait. */
enum { SHOWN_REASON_BYTES = 400 };

static const char *access_name(const struct token_claims *claims)
{
    if (claims->access == ACCESS_METRICS)
        return "metrics";
    if (!claims->job[0])
        return "admin";
    return claims->access == ACCESS_READ ? "read-only" : "read-write";
}

/* Begins an audit line with the members that say who the client is. Unless `topic` names a job, the
 * line names that of the client's token. */
static struct emitter begin_line(enum log_level level, struct audit_client client,
                                 struct log_topic topic)
{
    if (!topic.job && client.claims && client.claims->job[0])
        topic.job = client.claims->job;
    struct emitter line = log_begin_audit_line(level, &topic);
    emit_text(&line, "peer", client.peer && *client.peer ? client.peer : NULL);
    emit_text(&line, "access", client.claims ? access_name(client.claims) : NULL);
    return line;
}

void audit_login(struct audit_client client, const char *role, const uint32_t *rank)
{
    struct log_topic topic = {"login"};
    struct emitter line = begin_line(LOG_INFO, client, rank ? log_with_rank(topic, *rank) : topic);
    emit_text(&line, "role", role);
    log_end_audit_line(LOG_INFO, &line, "logged in");
}

/* Returns whether a refusal may be logged now. If so, sets `omitted` to the number that were not
 * logged since the last that was. */
static bool may_log_refusal(int64_t now, uint64_t *omitted)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static int64_t period_end = INT64_MIN;
    static uint64_t logged, unlogged;
    pthread_mutex_lock(&mutex);
    if (now >= period_end) {
        period_end = now + REFUSAL_PERIOD_MS;
        logged = 0;
    }
    bool may_log = logged++ < MAX_REFUSAL_LINES;
    *omitted = unlogged;
    unlogged = may_log ? 0 : unlogged + 1;
    pthread_mutex_unlock(&mutex);
    return may_log;
}

void audit_refusal(struct audit_client client, const char *reason, int64_t now)
{
    uint64_t omitted;
    if (!may_log_refusal(now, &omitted))
        return;
    struct emitter line = begin_line(LOG_WARNING, client, (struct log_topic){"connection_refused"});
    emit_unsigned(&line, "omitted", omitted);
    char message[SHOWN_REASON_BYTES];
    snprintf(message, sizeof message, "refused: %s", reason);
    log_end_audit_line(LOG_WARNING, &line, message);
}

void audit_export(struct audit_client client, struct log_topic topic, int64_t rows)
{
    struct emitter line = begin_line(LOG_INFO, client, topic);
    emit_integer(&line, "rows", rows);
    log_end_audit_line(LOG_INFO, &line, "its rows are being read");
}

void audit_removal(struct audit_client client, struct log_topic topic, const char *cause,
                   int64_t rows, uint64_t bytes)
{
    struct emitter line = begin_line(LOG_INFO, client, topic);
    emit_integer(&line, "rows", rows);
    emit_unsigned(&line, "bytes", bytes);
    emit_text(&line, "cause", cause);
    char message[SHOWN_REASON_BYTES];
    snprintf(message, sizeof message, "it was removed by %s", cause);
    log_end_audit_line(LOG_INFO, &line, message);
}
