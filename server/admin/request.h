/* What the routes share. Each copies what it needs under the aggregator's lock, and writes its
 * answer outside. */
#ifndef SERVER_ADMIN_REQUEST_H
#define SERVER_ADMIN_REQUEST_H

#include "common/base/emit.h"
#include "server/admin/admin.h"
#include "server/admin/query.h"
#include "server/dataset/result.h"

/* One request. If it has a job's token, `query.job` is that job whatever it asked for. */
struct admin_request {
    struct admin *admin;
    struct query query;
    int64_t now;
    int64_t matches; /* so far, on the page or off it */
    void *page_room;
    struct emitter out;
};

/* Each writes the members of its answer. */
int route_totals(struct admin_request *request, struct muster_error *error);
int route_jobs(struct admin_request *request, struct muster_error *error);
int route_workers(struct admin_request *request, struct muster_error *error);
int route_datasets(struct admin_request *request, struct muster_error *error);
int route_ranks(struct admin_request *request, struct muster_error *error);
int route_result(struct admin_request *request, struct muster_error *error);
int route_history(struct admin_request *request, struct muster_error *error);
int route_rows(struct admin_request *request, struct muster_error *error);

/* totals.c: Prometheus's text. */
void totals_expose(struct admin *admin, int64_t now, struct buffer *out);

/* request.c */

void admin_lock(struct admin *admin);
void admin_unlock(struct admin *admin);

/* With the lock held: the job after `job`, or the first, that the request may see and has asked
 * for.
 */
struct job *admin_request_next_job(const struct admin_request *request, const struct job *job);

/* Fails unless the request names one job, and a dataset's name. */
int admin_request_check_named(const struct admin_request *request, struct muster_error *error);

/* Finds the newest dataset that the request names. Leaves the lock held after a success. */
int admin_request_lock_dataset(const struct admin_request *request, struct dataset **out,
                               struct muster_error *error);

/* Room for a page of items, which lasts as long as the request, or NULL. Call it once. */
void *admin_request_page_room(struct admin_request *request, size_t item_size);

/* Counts a match, and says whether it is on the page. */
bool admin_request_admits(struct admin_request *request);

/* Ends the list of a page that has `count` items, and says where the next begins. */
void admin_request_end_page(struct admin_request *request, size_t count);

/* In seconds: since 1970, and before now. */
void admin_request_emit_time(struct admin_request *request, const char *key, int64_t time);
void admin_request_emit_age(struct admin_request *request, const char *key, int64_t time);

/* To a tenth, since more digits would be noise. */
void emit_rate(struct emitter *out, const char *key, double rate);

static inline const char *or_null(const char *text)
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
    struct result_summary *outcome; /* or NULL */
    struct buffer problem;          /* that kept it from having one */
    struct {
        const char *reason; /* NULL if there is none */
        uint32_t rank;
        int64_t rows;
        char host[HOST_BYTES];
    } straggler;
};

/* With the lock held. */
struct dataset_view dataset_view_take(const struct dataset *dataset, int64_t now);
void dataset_view_emit(struct admin_request *request, const char *key, struct dataset_view *view);
void dataset_view_free(struct dataset_view *view);

/* rows.c: the member "columns". */
void emit_columns(struct emitter *out, const struct muster_field *fields, size_t count);

#endif
