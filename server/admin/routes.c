/* Which path is answered by what, and who may ask. */
#include <stdlib.h>

#include "server/admin/request.h"
#include "server/job/access.h"

#define API "/api/v1/"
#define JSON_TYPE "application/json"
#define TEXT_TYPE "text/plain; charset=utf-8"

enum { TAKES_DATASET = TAKES_JOB | TAKES_NAME | TAKES_PASS };

static const struct route {
    const char *path;
    int (*answer)(struct admin_request *request, struct muster_error *error);
    unsigned parameters;
    bool needs_no_token;
} routes[] = {
    {API "totals", route_totals, .needs_no_token = true},
    {API "jobs", route_jobs, TAKES_JOB | TAKES_PAGE},
    {API "workers", route_workers, TAKES_JOB | TAKES_PAGE},
    {API "datasets", route_datasets, TAKES_DATASET | TAKES_STATE | TAKES_PAGE},
    {API "ranks", route_ranks, TAKES_DATASET | TAKES_PAGE},
    {API "result", route_result, TAKES_DATASET | TAKES_POINTS},
    {API "history", route_history, TAKES_JOB | TAKES_NAME | TAKES_PAGE},
    {API "rows", route_rows, TAKES_DATASET | TAKES_PAGE},
};

/* Whether a request's target has exactly that path, ignoring any query string. */
static bool has_path(const char *target, const char *path)
{
    size_t size = strcspn(target, "?");
    return size == strlen(path) && memcmp(target, path, size) == 0;
}

static struct reply reply_with_bytes(enum http_status status, const char *type, const void *bytes,
                                     size_t size)
{
    struct reply reply = {status, type};
    buffer_append(&reply.body, bytes, size);
    return reply;
}

static struct reply reply_with_text(enum http_status status, const char *text)
{
    return reply_with_bytes(status, TEXT_TYPE, text, strlen(text));
}

/* Ends the JSON object that `out` has begun, and returns an HTTP reply that takes over its text as
 * the body. */
static struct reply reply_with_object(enum http_status status, struct emitter *out)
{
    emit_object_end(out);
    buffer_append(&out->text, "\n", 1);
    return (struct reply){status, JSON_TYPE, out->text};
}

/* An HTTP reply whose body is the JSON object {"error": message}. */
static struct reply reply_with_error(enum http_status status, const char *message)
{
    struct emitter out = {0};
    emit_object(&out, NULL);
    emit_text(&out, "error", message);
    return reply_with_object(status, &out);
}

/* The HTTP status for a MUSTER_E_* error code. */
static enum http_status http_status_of(int code)
{
    if (code == MUSTER_E_INVALID || code == MUSTER_E_LIMIT)
        return STATUS_BAD_REQUEST;
    if (code == MUSTER_E_DENIED)
        return STATUS_FORBIDDEN;
    return code == MUSTER_E_NOT_FOUND ? STATUS_NOT_FOUND : STATUS_UNAVAILABLE;
}

/* Verifies a request's token, which may be NULL, and gives its claims. Logs the refusal, or the
 * login unless it is a repeat. */
static int log_in(struct admin *admin, const char *token, const char *peer, int64_t now,
                  struct token_claims *claims, struct muster_error *error)
{
    *claims = (struct token_claims){0};
    int status =
        token ? access_verify_token(admin->aggregator, token, now, claims, error)
              : FAIL(error, MUSTER_E_DENIED,
                     "this needs the header \"Authorization: Bearer TOKEN\", with a token from "
                     "`muster token JOB` or `muster token --admin`");
    /* Of the tokens that are refused, only one that has expired has given verified claims. */
    struct audit_client client = {peer, status == 0 || claims->expires_at ? claims : NULL};
    if (status != 0)
        audit_refusal(client, error->message, now);
    else if (repeats_is_first(&admin->repeats, client, (struct log_topic){0}, now))
        audit_login(client, "api", NULL);
    return status;
}

/* Parses the query string of the URL `target` into `request`, begins the answer's JSON object and
 * calls the route's handler. Fails if the client's token does not allow the request, or if the
 * parsing or the handler fails. */
static int call_route(const struct route *route, const char *target, struct admin_request *request,
                      struct muster_error *error)
{
    const struct token_claims *claims = request->client.claims;
    if (claims->access == ACCESS_METRICS)
        return FAIL(error, MUSTER_E_DENIED,
                    "this token opens only /metrics; use one from `muster token JOB` or `muster "
                    "token --admin`");
    const char *job = claims->job;
    const char *mark = strchr(target, '?');
    struct query *query = &request->query;
    TRY(query_parse(mark ? mark + 1 : "", route->parameters, query, error));
    if (*job && query->job[0] && strcmp(job, query->job) != 0)
        return FAIL(error, MUSTER_E_DENIED,
                    "this token shows only job \"%s\"; `muster token --admin` prints one for all",
                    job);
    if (*job)
        memcpy(query->job, job, strlen(job) + 1);
    emit_object(&request->out, NULL);
    return route->answer(request, error);
}

/* Answers a request to the JSON API: checks its token if the route needs one, and calls the
 * route. */
static struct reply answer_api(struct admin *admin, const struct route *route, const char *target,
                               const char *token, const char *peer, int64_t now)
{
    if (admin->readiness == RECOVERING)
        return reply_with_error(STATUS_UNAVAILABLE,
                                "the aggregator is recovering; try again in a moment");
    struct muster_error error;
    struct token_claims claims = {0};
    if (!route->needs_no_token && log_in(admin, token, peer, now, &claims, &error) != 0)
        return reply_with_error(STATUS_UNAUTHORIZED, error.message);
    struct admin_request request = {admin, {peer, &claims}, .now = now};
    int status = call_route(route, target, &request, &error);
    if (status == MUSTER_E_DENIED)
        audit_refusal(request.client, error.message, now);
    free(request.page_items);
    if (status == 0)
        return reply_with_object(STATUS_OK, &request.out);
    buffer_free(&request.out.text);
    return reply_with_error(http_status_of(status), error.message);
}

/* Answers /metrics with the totals, and with the series of the jobs that the token shows, if there
 * is one. */
static struct reply answer_metrics(struct admin *admin, const char *token, const char *peer,
                                   int64_t now)
{
    bool shows_jobs = token && admin->readiness != RECOVERING;
    struct token_claims claims;
    struct muster_error error;
    if (shows_jobs && log_in(admin, token, peer, now, &claims, &error) != 0)
        return reply_with_error(STATUS_UNAUTHORIZED, error.message);
    struct reply reply = {STATUS_OK, "text/plain; version=0.0.4; charset=utf-8"};
    series_to_prometheus(admin, shows_jobs ? claims.job : NULL, now, &reply.body);
    return reply;
}

static const char *content_type_of_file(const char *path)
{
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
    };
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(types); i++)
        if (strcmp(dot, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

/* The reply to /readyz: 200 if the aggregator is ready, and 503 while it recovers or drains. */
static struct reply answer_readiness(enum readiness readiness)
{
    if (readiness == READY)
        return reply_with_text(STATUS_OK, "ready\n");
    return reply_with_text(STATUS_UNAVAILABLE,
                           readiness == RECOVERING ? "recovering\n" : "draining\n");
}

struct reply admin_answer(struct admin *admin, const char *target, const char *token,
                          const char *peer, int64_t now)
{
    if (has_path(target, "/healthz"))
        return reply_with_text(STATUS_OK, "ok\n");
    if (has_path(target, "/readyz"))
        return answer_readiness(admin->readiness);
    if (has_path(target, "/metrics"))
        return answer_metrics(admin, token, peer, now);
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (has_path(target, route->path))
            return answer_api(admin, route, target, token, peer, now);
    if (has_path(target, "/"))
        target = "/index.html";
    for (const struct asset *asset = assets; asset->path; asset++)
        if (has_path(target, asset->path))
            return reply_with_bytes(STATUS_OK, content_type_of_file(asset->path), asset->bytes,
                                    asset->size);
    return reply_with_error(
        STATUS_NOT_FOUND, "there is no such path; try /, /healthz, /readyz, /metrics, or under " API
                          " totals, jobs, workers, datasets, ranks, result, history or rows");
}
