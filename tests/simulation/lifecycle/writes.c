/* The actions that change a dataset, or make or drop a handle on one. */
#include <inttypes.h>

#include "tests/simulation/driver.h"
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/listing.h"
#include "tests/simulation/lifecycle/queries.h"
#include "tests/simulation/tasks.h"

enum { MAX_ROWS_A_PUSH = 3 };

static void require_code(const struct request *request, int code)
{
    REQUIRE(request->error.code == code, "request %u should give %d, but gave %d \"%s\"",
            request->type, code, request->error.code, request->error.message);
}

/* Checks the reply to an OPEN or ATTACH, and adds its handle to the model. */
static void add_dataset_handle(struct model_worker *worker, const struct request *request,
                               struct model_dataset *dataset, struct member *member)
{
    struct codec reply = codec_reader(request->reply.data, request->reply.size);
    struct opened opened;
    opened_codec(&reply, &opened);
    REQUIRE(opened.step == dataset->terms.step && opened.generation == dataset->generation &&
                opened.leads == (member && member->rank == dataset->leader),
            "generation %" PRId64 " was opened, which should be %" PRId64
            ", or its leader is wrong",
            opened.generation, dataset->generation);
    REQUIRE(opened.inherits_promises ==
                (member && dataset->promise.made && !dataset->promise.owner),
            "the rank is wrongly told whether it inherits a promise");
    world_trace("handle %u is on dataset %td", worker->last_handle, dataset - model.datasets);
    *model_unused_handle(worker) =
        (struct model_handle){worker->last_handle, member ? OPENED : ATTACHED, dataset,
                              server_restart_count(), .member = member};
}

static bool is_resumable(const struct open_terms *terms)
{
    const struct model_dataset *last = model_find(terms->name, terms->step, 0);
    struct row_list rows = {0};
    if (last)
        model_stored_rows(last, &rows);
    return terms->keyed && rows.count <= MAX_RESUMED_ROWS;
}

/* Mostly those of the generation that the worker will join, if there is one. */
static struct open_terms choose_terms(const struct model_worker *worker)
{
    struct open_terms terms = {.keyed = !one_in(6), .ranks = worker->launch->world_size};
    terms.name = terms.keyed ? "val" : "raw";
    terms.step = one_in(5);
    terms.ranks -= one_in(4) ? (uint32_t)roll(terms.ranks) : 0;
    const struct model_dataset *joined = model_generation_to_join(worker, &terms);
    if (joined && !one_in(20))
        return joined->terms;
    terms.expected_rows = one_in(10) ? (int64_t)roll(LIFECYCLE_IDS + 1) : -1;
    terms.resume = one_in(2) && is_resumable(&terms);
    terms.conflicts_fail = one_in(10);
    terms.short_join_timeout = one_in(2);
    return terms;
}

static struct request *new_open_request(struct model_worker *worker, const struct open_terms *terms)
{
    worker->last_handle++;
    struct open_request open = {
        .handle = worker->last_handle,
        .name = terms->name,
        .step = terms->step,
        .key = {.none = !terms->keyed},
        .expected_rows = terms->expected_rows,
        .ranks = terms->ranks,
        .on_conflict = terms->conflicts_fail ? MUSTER_CONFLICT_ERROR : MUSTER_CONFLICT_WARN,
        .join_timeout_ms = terms->short_join_timeout ? LEASE_MS : 10 * PATIENT_MS,
        .metric_count = 1,
        .metrics = &OPEN_METRIC,
        .resume = terms->resume,
        .opener = worker->process->client.hello.session,
        .nth = worker->last_handle};
    world_trace("process %d opens %s, step %" PRId64 ": ranks %u, resume %d, short timeout %d",
                worker->process->number, terms->name, terms->step, terms->ranks, terms->resume,
                terms->short_join_timeout);
    struct request *request = process_new_request(worker->process, REQUEST_OPEN);
    struct codec body = codec_writer(&request->body);
    open_request_codec(&body, &open);
    return request;
}

bool act_open_as(struct model_worker *worker)
{
    if (!model_unused_handle(worker) || model.dataset_count == MAX_DATASETS ||
        model.member_count == MAX_MEMBERS)
        return false;
    struct open_terms terms = choose_terms(worker);
    /* Joins are favoured, or few datasets would get all their ranks. */
    if (!model_generation_to_join(worker, &terms) && !one_in(3))
        return false;
    struct request *request = new_open_request(worker, &terms);
    uint64_t starved_before = tasks_starved_count();
    restart_maybe_plan();
    drive_maybe_reset(worker->process);
    drive_request(worker->process, request);
    if (!failed_by_starved_task(request, starved_before)) {
        struct member *member = NULL;
        require_code(request, model_open(worker, &terms, &member));
        if (member)
            add_dataset_handle(worker, request, member->dataset, member);
    }
    request_free(request);
    return true;
}

bool act_open(void)
{
    struct model_worker *worker = choose_worker(true);
    return worker && act_open_as(worker);
}

/* A pattern that matches the dataset, unless that is removed, and perhaps others. */
static struct attach_request choose_pattern(const struct model_dataset *dataset)
{
    struct attach_request pattern = {.name = dataset->terms.name};
    pattern.step = one_in(4) ? -1 : dataset->terms.step;
    pattern.generation = one_in(4) ? 0 : dataset->generation;
    return pattern;
}

static struct request *send_pattern(struct model_worker *worker, uint32_t type,
                                    struct attach_request *pattern)
{
    struct request *request = process_new_request(worker->process, type);
    struct codec body = codec_writer(&request->body);
    attach_request_codec(&body, pattern);
    drive_request(worker->process, request);
    return request;
}

bool act_attach(void)
{
    struct model_worker *worker = choose_worker(false);
    struct model_dataset *dataset = choose_dataset();
    if (!worker || !dataset || !model_unused_handle(worker))
        return false;
    struct attach_request pattern = choose_pattern(dataset);
    pattern.handle = ++worker->last_handle;
    drive_maybe_reset(worker->process);
    struct request *request = send_pattern(worker, REQUEST_ATTACH, &pattern);
    dataset = model_find(pattern.name, pattern.step, pattern.generation);
    require_code(request, dataset ? 0 : MUSTER_E_NOT_FOUND);
    if (dataset)
        add_dataset_handle(worker, request, dataset, NULL);
    request_free(request);
    return true;
}

/* A dataset that a task is working on is spared, and the model cannot tell which those are. */
static struct muster_removal remove_from_model(const struct attach_request *pattern)
{
    struct muster_removal removal = {0};
    for (size_t i = 0; i < model.dataset_count; i++) {
        struct model_dataset *dataset = &model.datasets[i];
        if (!model_matches(dataset, pattern->name, pattern->step, pattern->generation))
            continue;
        dataset->removed =
            model_is_removable(dataset) && (tasks_are_idle() || !listing_has(dataset));
        removal.datasets += dataset->removed;
        removal.spared += !dataset->removed;
    }
    return removal;
}

/* No connection is reset, since a REMOVE that is repeated has other counts. */
bool act_remove(void)
{
    struct model_worker *worker = choose_worker(false);
    const struct model_dataset *dataset = choose_dataset();
    if (!worker || !dataset)
        return false;
    struct attach_request pattern = choose_pattern(dataset);
    struct request *request = send_pattern(worker, REQUEST_REMOVE, &pattern);
    struct muster_removal expected = remove_from_model(&pattern);
    require_code(request, expected.datasets || expected.spared ? 0 : MUSTER_E_NOT_FOUND);
    struct codec reply = codec_reader(request->reply.data, request->reply.size);
    struct muster_removal removal;
    removed_codec(&reply, &removal);
    REQUIRE(removal.datasets == expected.datasets && removal.spared == expected.spared,
            "%" PRIu64 " datasets were removed, which should be %" PRIu64, removal.datasets,
            expected.datasets);
    if (removal.datasets)
        world_count("removals by request");
    request_free(request);
    return true;
}

/* Sends a request on a handle, whose answer is the member's loss code, as the model now has it. */
static void send_on_handle(struct model_worker *worker, const struct model_handle *handle,
                           uint32_t type, struct handle_request body)
{
    world_trace("process %d sends request %u on handle %u of dataset %td", worker->process->number,
                type, handle->number, handle->dataset - model.datasets);
    body.handle = handle->number;
    struct request *request = process_new_handle_request(worker->process, type, body);
    drive_maybe_reset(worker->process);
    drive_request(worker->process, request);
    /* After a restart, the aggregator no longer knows that such a rank has lost no rows. */
    bool may_finish = type == REQUEST_FINISH && handle->member->lost_with_all_rows;
    if (!may_finish || request->error.code)
        require_code(request, type == REQUEST_RELEASE ? 0 : handle->member->loss_code);
    request_free(request);
}

/* An open member's, or now and then a lost one's, whose rank need not know of the loss yet. */
static bool is_writable(const struct model_handle *handle)
{
    const struct member *member = handle->member;
    return member && !handle->dataset->removed &&
           (member->state == MEMBER_OPEN || (member->state == MEMBER_LOST && one_in(10)));
}

static int fail_if_ring_is_full(struct process *process, size_t size)
{
    world_fail("process %d has no room for %zu bytes", process->number, size);
}

bool act_push(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_writable, &worker);
    size_t count = 1 + roll(MAX_ROWS_A_PUSH);
    if (!handle || handle->member->pushed.count + count > MAX_MEMBER_ROWS)
        return false;
    struct row rows[MAX_ROWS_A_PUSH];
    int64_t first_tag = (int64_t)roll(INT64_MAX) & ~0xFF;
    for (size_t i = 0; i < count; i++)
        rows[i] = (struct row){(int64_t)roll(LIFECYCLE_IDS), first_tag + 2 * (int64_t)i};
    struct member *member = handle->member;
    if (member->state == MEMBER_OPEN) {
        row_list_append(&member->pushed, rows, count);
        member->dataset->rows_version++;
    }
    member->lost_with_all_rows = false;
    worker->process->refusal = 0;
    restart_maybe_plan();
    REQUIRE(rows_push(worker->process, handle->number, rows, count, fail_if_ring_is_full) == 0,
            "a push failed");
    send_on_handle(worker, handle, REQUEST_FLUSH, (struct handle_request){0});
    int refusal = worker->process->refusal;
    REQUIRE(!refusal || refusal == member->loss_code, "a push was refused with %d", refusal);
    return true;
}

bool act_expect(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_writable, &worker);
    if (!handle)
        return false;
    int64_t rows = (int64_t)roll(LIFECYCLE_IDS + 1);
    model_expect(handle->member, rows);
    restart_maybe_plan();
    send_on_handle(worker, handle, REQUEST_EXPECT, (struct handle_request){.number = rows});
    return true;
}

bool act_promise(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_writable, &worker);
    if (!handle)
        return false;
    model_promise(handle->member);
    restart_maybe_plan();
    send_on_handle(worker, handle, REQUEST_PROMISE,
                   (struct handle_request){.text = PROMISED_METRIC});
    return true;
}

bool act_finish(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_writable, &worker);
    if (!handle || (!handle->member->pushed.count && !one_in(4)))
        return false;
    if (handle->member->state == MEMBER_OPEN)
        handle->member->state = MEMBER_FINISHED;
    restart_maybe_plan();
    send_on_handle(worker, handle, REQUEST_FINISH, (struct handle_request){0});
    return true;
}

bool act_abort(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_writable, &worker);
    if (!handle)
        return false;
    bool rows_were_lost = one_in(2);
    model_lose(handle->member, rows_were_lost ? MUSTER_E_SYSTEM : 0);
    worker->gave_up = true;
    send_on_handle(worker, handle, REQUEST_ABORT,
                   (struct handle_request){.number = rows_were_lost, .text = "on purpose"});
    return true;
}

/* Mostly not one that its rank has yet to finish. */
static bool is_releasable(const struct model_handle *handle)
{
    bool is_open = handle->member && handle->member->state == MEMBER_OPEN;
    return !handle->queries && (!is_open || one_in(10));
}

bool act_release(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_releasable, &worker);
    if (!handle)
        return false;
    send_on_handle(worker, handle, REQUEST_RELEASE, (struct handle_request){0});
    model_release(worker, handle);
    return true;
}

/* A dataset whose records are all lost has no member, and may refuse for either of two reasons. */
static bool is_publishable(const struct model_handle *handle)
{
    return handle->may_publish && !handle->dataset->removed &&
           model_count_joined(handle->dataset) &&
           (model_awaits_publish(handle->dataset) || one_in(8));
}

bool act_publish(void)
{
    struct model_worker *worker;
    struct model_handle *handle = choose_handle(is_publishable, &worker);
    if (!handle)
        return false;
    struct muster_metric metric = {PROMISED_METRIC, .value = (double)roll(1000)};
    struct request *request = process_new_request(worker->process, REQUEST_PUBLISH);
    struct codec body = codec_writer(&request->body);
    CODEC_VALUE(&body, handle->number);
    metric_codec(&body, &metric);
    restart_maybe_plan();
    drive_maybe_reset(worker->process);
    drive_request(worker->process, request);
    require_code(request, model_publish(handle, metric.value));
    request_free(request);
    return true;
}
