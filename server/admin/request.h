/* What the API's routes share. Each copies what it needs under one job's lock at a time, and writes
 * its answer outside. */
#ifndef SERVER_ADMIN_REQUEST_H
#define SERVER_ADMIN_REQUEST_H

#include "common/base/emit.h"
#include "server/admin/admin.h"
#include "server/admin/query.h"
#include "server/dataset/result.h"
#include "server/job/dataset_index.h"

/* One request. If it has a job's token, `query.job` is that job whatever it asked for. */
struct admin_request {
    struct admin *admin;
    struct audit_client client;
    struct query query;
    int64_t now;
    int64_t matches; /* so far, on the page or off it */
    void *page_items;
    struct emitter out;
};

/* Answers /api/v1/totals with the whole aggregator's counters, gauges and rates. */
int route_totals(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/jobs with a page of jobs and their counts. */
int route_jobs(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/workers with a page of the jobs' workers and their status. */
int route_workers(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/datasets with a page of the datasets that match the query. */
int route_datasets(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/ranks with a page of one dataset's ranks, and how far each has got. */
int route_ranks(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/result with one dataset's columns and metrics, or nulls if it has none yet. If
 * the dataset is only on disk, this starts assembling and scoring it. */
int route_result(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/history with a page of one dataset name's metrics over its steps, newest
 * first. */
int route_history(struct admin_request *request, struct muster_error *error);
/* Answers /api/v1/rows with a page of one dataset's rows, or nulls if they are not assembled yet.
 * If the ranks are done with the dataset and it is not assembled in memory, this starts that. */
int route_rows(struct admin_request *request, struct muster_error *error);

/* totals.c */

/* Appends the aggregator's counters and gauges to `out` in Prometheus's text format, for /metrics.
 * Besides the totals it gives those of `job`: of each job if that is "", and of none if it is NULL.
 * During a recovery it gives only the version and the readiness. */
void series_to_prometheus(struct admin *admin, const char *job, int64_t now, struct buffer *out);

/* request.c */

/* Unlocks a job that admin_lock_next_job or admin_request_lock_dataset gave, and drops its
 * reference. */
void admin_release_job(struct admin *admin, struct job *job);

/* Iterates over all jobs, or only the one called `name` unless that is "". Pass NULL as `job` at
 * first, and then the job last returned, which this unlocks and unreferences. Returns the next job,
 * locked and referenced, or NULL at the end. */
struct job *admin_lock_next_job(struct admin *admin, const char *name, struct job *job);

/* Fails unless the request's parameters give both a job's name and a dataset's name. */
int admin_request_check_named(const struct admin_request *request, struct muster_error *error);

/* Finds the newest dataset that the request names, or fails if there is none. After a success the
 * dataset's job is left locked, for admin_release_job. */
int admin_request_lock_dataset(const struct admin_request *request, struct dataset_entry **out,
                               struct muster_error *error);

/* Allocates an array for as many items as the request's `limit` parameter allows on a page, or
 * returns NULL. The array is freed with the request. Call it once for a request. */
void *admin_request_alloc_page(struct admin_request *request, size_t item_size);

/* Counts one more item that matches the query. Returns whether it falls on the requested page. */
bool admin_request_count_match(struct admin_request *request);

/* Ends the JSON list of a page that has `count` items. Then writes "total", the number of matches,
 * and "next", the next page's offset or null. */
void admin_request_end_page(struct admin_request *request, size_t count);

/* Writes a time on the aggregator's clock as a JSON member, in seconds since 1970. */
void admin_request_emit_time(struct admin_request *request, const char *key, int64_t time);
/* Writes how many seconds ago `time` was, as a JSON member. */
void admin_request_emit_age(struct admin_request *request, const char *key, int64_t time);

/* Writes a rate as a JSON member, rounded to a tenth, since more digits would be noise. */
void emit_rate(struct emitter *out, const char *key, double rate);

/* The text, or NULL if it is empty, so that JSON shows null for it. */
static inline const char *null_if_empty(const char *text)
{
    return *text ? text : NULL;
}

/* datasets.c */

/* A dataset as it stood. */
struct dataset_view {
    char job[MAX_JOB_NAME_BYTES + 1];
    char name[MAX_NAME_BYTES + 1];
    int64_t step, generation, launch, opened_at, rows, expected_rows, waited_ms;
    enum phase phase;
    uint32_t ranks, joined, finished, lost;
    uint64_t bytes;
    double rate;
    bool has_rows;
    struct result_summary *summary; /* or NULL */
    struct buffer problem;          /* that kept it from having one */
    struct {
        const char *reason; /* NULL if there is none */
        uint32_t rank;
        int64_t rows;
        char host[HOST_BYTES];
    } straggler;
};

/* Copies what the API shows of a dataset, for use after the locks are released. Free the copy with
 * dataset_view_free. It needs the job's lock, and takes the rows lock. */
struct dataset_view dataset_view_take(struct dataset *dataset, int64_t now);

/* Writes a copy of a dataset's status to the request's answer as a JSON object: a member named
 * `key`, or an item of a list if `key` is NULL. */
void dataset_view_emit(struct admin_request *request, const char *key, struct dataset_view *view);
void dataset_view_free(struct dataset_view *view);

/* rows.c: writes the JSON member "columns", with each column's name, type and shape. */
void emit_columns(struct emitter *out, const struct muster_field *fields, size_t count);

#endif
