/* A rank's program. For each pass it opens, pushes, finishes, and perhaps waits and reads. */
#include <stdio.h>

#include "tests/simulation/server.h"
#include "tests/simulation/transfer/job.h"

static uint32_t dataset_handle(const struct rank *rank)
{
    return 2 * (uint32_t)rank->pass + 1;
}

static uint32_t result_handle(const struct rank *rank)
{
    return dataset_handle(rank) + 1;
}

static struct codec begin_request(struct rank *rank, uint32_t type, enum rank_stage stage)
{
    request_free(rank->request);
    rank->request = process_new_request(rank->process, type);
    if (type == REQUEST_OPEN)
        rank->request->after = 0;
    rank->stage = stage;
    return codec_writer(&rank->request->body);
}

/* Sends a request whose answer nobody waits for. */
static void post(struct rank *rank, uint32_t type, uint32_t handle)
{
    struct request *request =
        process_new_handle_request(rank->process, type, (struct handle_request){.handle = handle});
    request->detached = true;
    process_submit(rank->process, request);
}

static void open_pass(struct rank *rank)
{
    if (rank->pass == plan.pass_count) {
        rank->stage = DRAINING;
        return;
    }
    /* Always step 0, so that each pass has to become a generation of its own. */
    struct open_request open = {.handle = dataset_handle(rank),
                                .name = "val",
                                .key = {.none = !plan.keyed[rank->pass]},
                                .expected_rows = -1,
                                .ranks = (uint32_t)plan.rank_count,
                                .on_conflict = MUSTER_CONFLICT_WARN,
                                .join_timeout_ms = 3 * (int64_t)LEASE_MS,
                                .nth = (uint32_t)rank->pass};
    struct codec body = begin_request(rank, REQUEST_OPEN, OPENING);
    open_request_codec(&body, &open);
    process_submit(rank->process, rank->request);
}

static void end_pass(struct rank *rank)
{
    post(rank, REQUEST_RELEASE, result_handle(rank));
    post(rank, REQUEST_RELEASE, dataset_handle(rank));
    rank->pass++;
    open_pass(rank);
}

/* Now and then the push times out, and so leaves its first frames behind. */
static int wait_for_room(struct process *process, size_t size)
{
    if (one_in(40))
        return MUSTER_E_TIMEOUT;
    while (ring_room(&process->ring) < size && process_is_running(process))
        transfer_step();
    return process_is_running(process) ? 0 : MUSTER_E_INTERRUPTED;
}

static void push_rows(struct rank *rank)
{
    struct pass_record *record = &rank->records[rank->pass];
    struct pushed pushed = {.count = 1 + roll(MAX_SIMULATED_PUSH_ROWS)};
    for (size_t i = 0; i < pushed.count; i++) {
        pushed.rows[i].id = (int64_t)roll(ID_RANGE);
        pushed.rows[i].tag = (int64_t)roll(INT64_MAX);
    }
    rank->in_push = true;
    int status =
        rows_push(rank->process, dataset_handle(rank), pushed.rows, pushed.count, wait_for_room);
    rank->in_push = false;
    pushed.end = rank->process->ring.head;
    if (status == 0)
        record->pushes[record->push_count++] = pushed;
}

static void wait_for_result(struct rank *rank, enum rank_stage stage)
{
    struct wait_request wait = {dataset_handle(rank), result_handle(rank),
                                .partial = stage == WAITING_PARTIAL, .timeout_ms = PATIENT_MS};
    struct codec body = begin_request(rank, REQUEST_WAIT, stage);
    wait_request_codec(&body, &wait);
    process_submit(rank->process, rank->request);
}

/* Notes that an answer has told the rank that all it has sent so far is synced. */
static void note_synced(struct rank *rank)
{
    plan.sync_answers++;
    for (size_t pass = 0; pass < plan.pass_count; pass++) {
        struct pass_record *record = &rank->records[pass];
        record->synced_pushes = record->push_count;
        record->finish_is_synced = record->finished;
    }
}

static void push_or_finish(struct rank *rank)
{
    if (plan.flushes && one_in(8)) {
        struct codec body = begin_request(rank, REQUEST_FLUSH, FLUSHING);
        handle_request_codec(&body, &(struct handle_request){dataset_handle(rank)});
        process_submit(rank->process, rank->request);
        return;
    }
    if (rank->pushes_left > 0) {
        rank->pushes_left--;
        push_rows(rank);
        /* Now and then it is slow for longer than a lease, which is not the same as silent. */
        rank->resumes_at = world.now + (int64_t)roll(one_in(60) ? 2 * LEASE_MS : 30);
        return;
    }
    post(rank, REQUEST_FINISH, dataset_handle(rank));
    rank->records[rank->pass].finished = true;
    if (rank->process->number == 0 || one_in(2))
        wait_for_result(rank, WAITING);
    else
        end_pass(rank);
}

static void read_on(struct rank *rank)
{
    struct pass_record *record = &rank->records[rank->pass];
    int64_t first_row = (int64_t)(record->rows_read.size / sizeof(struct row));
    if (first_row == rank->result_rows) {
        record->has_result = true;
        end_pass(rank);
        return;
    }
    struct codec body = begin_request(rank, REQUEST_READ, READING);
    read_request_codec(&body, &(struct read_request){result_handle(rank), first_row});
    process_submit(rank->process, rank->request);
}

static void take_summary(struct rank *rank)
{
    struct codec reply = codec_reader(rank->request->reply.data, rank->request->reply.size);
    struct muster_summary summary = {0};
    summary_codec(&reply, &summary);
    REQUIRE(!reply.failed, "a summary is malformed");
    REQUIRE(summary.generation == (int64_t)rank->pass + 1, "pass %zu became another generation",
            rank->pass);
    rank->records[rank->pass].complete = summary.complete;
    rank->records[rank->pass].duplicates = summary.duplicates;
    rank->result_rows = summary.rows;
    note_synced(rank);
    codec_free(&reply);
    read_on(rank);
}

static void take_answer(struct rank *rank)
{
    const struct muster_error *error = &rank->request->error;
    if (rank->stage == WAITING && error->code == MUSTER_E_INCOMPLETE && plan.victim >= 0) {
        char name[32];
        snprintf(name, sizeof name, "rank %d ", plan.victim);
        REQUIRE(strstr(error->message, name), "\"%s\" does not name %s", error->message, name);
        wait_for_result(rank, WAITING_PARTIAL);
        return;
    }
    /* After a restart, a rank that was given up on may be hoped for again. */
    if (rank->stage == READING && error->code == MUSTER_E_SUPERSEDED && server_restart_count() &&
        !rank->records[rank->pass].complete) {
        rank->records[rank->pass].rows_read.size = 0;
        wait_for_result(rank, WAITING_PARTIAL);
        return;
    }
    REQUIRE(!error->code, "rank %d, at stage %d: %s", rank->process->number, rank->stage,
            error->message);
    if (rank->stage == OPENING) {
        rank->stage = PUSHING;
        rank->pushes_left = roll(MAX_PUSHES + 1);
    } else if (rank->stage == FLUSHING) {
        rank->stage = PUSHING;
        note_synced(rank);
    } else if (rank->stage == READING) {
        rows_decode(&rank->request->reply, &rank->records[rank->pass].rows_read);
        read_on(rank);
    } else {
        take_summary(rank);
    }
}

static bool can_act(struct rank *rank)
{
    switch (rank->stage) {
    case CONNECTING:
        return client_is_ready(&rank->process->client);
    case PUSHING:
        return !rank->in_push && world.now >= rank->resumes_at;
    case DRAINING:
        return client_is_drained(&rank->process->client) && client_is_ready(&rank->process->client);
    case SYNCING:
        return client_is_drained(&rank->process->client);
    case GONE:
        return false;
    default:
        return rank->request->done;
    }
}

static void act(struct rank *rank)
{
    world_trace("rank %d acts at stage %d of pass %zu", rank->process->number, rank->stage,
                rank->pass);
    if (rank->stage == CONNECTING) {
        open_pass(rank);
    } else if (rank->stage == PUSHING) {
        push_or_finish(rank);
    } else if (rank->stage == DRAINING) {
        REQUIRE(client_request_sync(&rank->process->client, NULL) == 0, "out of memory");
        rank->process->due = world.now;
        rank->stage = SYNCING;
    } else if (rank->stage == SYNCING) {
        note_synced(rank);
        REQUIRE(!rank->process->client.finish_error.code, "%s",
                rank->process->client.finish_error.message);
        process_leave(rank->process);
        rank->stage = GONE;
    } else {
        take_answer(rank);
    }
}

/* Whether a rank that is between pushes has been told of a failure. */
static bool has_heard_error(const struct rank *rank)
{
    const struct process *process = rank->process;
    return rank->stage != GONE && !rank->in_push &&
           (!process_is_running(process) || process->refusal || process->client.finish_error.code ||
            (rank->request && rank->request->done && rank->request->error.code));
}

bool rank_step(struct rank *rank)
{
    if (plan.has_lost_write && has_heard_error(rank)) {
        rank->stage = GONE;
        process_kill(rank->process, FAULT_RESET);
        return true;
    }
    REQUIRE(!rank->process->refusal || plan.has_lost_write, "rank %d had a push refused",
            rank->process->number);
    if (!can_act(rank))
        return false;
    act(rank);
    return true;
}
