/* What a rank of a simulated run does, and what can befall it. */
#include "common/base/launcher.h"
#include "tests/simulation/driver.h"
#include "tests/simulation/launches/truth.h"

/* The reader and every rank of every run can always have a process. */
enum { MAX_EXTRA_PROCESSES = MAX_PROCESSES - 1 - MAX_RUNS * MAX_RUN_RANKS };

/* Whether there is a process to spare, beyond each rank's first. */
static bool may_start_extra_process(void)
{
    int extra = process_count - 1;
    for (size_t i = 0; i < truth.run_count; i++)
        for (uint32_t rank = 0; rank < truth.runs[i].world_size; rank++)
            extra -= truth.runs[i].ranks[rank].has_logged_in;
    return extra < MAX_EXTRA_PROCESSES;
}

static bool is_running(const struct run_rank *rank)
{
    return rank->stage != TO_LOG_IN && rank->stage != ENDED;
}

/* Whether some rank of the run is logged in, and `rank` seems not to have come. */
static bool is_waiting_for(const struct run *run, uint32_t rank)
{
    bool any_running = false;
    for (uint32_t other = 0; other < run->world_size; other++)
        any_running |= is_running(&run->ranks[other]);
    return any_running && !run->ranks[rank].seems_to_have_come;
}

/* Whether nobody could tell that this login is not another run's: that one is connected, lacks this
 * rank and has lost none, while the process's own run shows no sign of itself. This is what
 * docs/datasets.md says that only an identity can prevent. */
static bool is_indistinguishable(const struct run *run, uint32_t rank)
{
    if (run->kind != LAUNCH_UNIDENTIFIED || is_waiting_for(run, rank))
        return false;
    for (const struct run *other = truth.runs; other < truth.runs + truth.run_count; other++)
        if (other->kind == LAUNCH_UNIDENTIFIED && other->world_size == run->world_size &&
            !other->has_fresh_death && is_waiting_for(other, rank))
            return true;
    return false;
}

/* Logs the rank in with its `hello`. If that is refused, the rank ends. */
static void log_in(struct run *run, struct run_rank *rank)
{
    struct process *process = process_start(rank->hello);
    process->may_be_refused =
        (run->kind == LAUNCH_UNIDENTIFIED || run->is_scripted) && !run->must_succeed;
    world_trace("process %d starts as rank %u of run %td", process->number, rank->hello.rank,
                run - truth.runs);
    rank->has_logged_in = true;
    drive_until_quiet();
    if (process_is_running(process)) {
        rank->process = process;
        rank->stage = TO_OPEN;
        return;
    }
    REQUIRE(strstr(process->client.error.message, "MUSTER_LAUNCH"), "a login failed: %s",
            process->client.error.message);
    world_count("refused logins");
    rank->stage = ENDED;
}

/* Gives the rank a new process, which knows of no earlier opens, and logs that in. */
static void start_process(struct run *run, struct run_rank *rank, uint32_t number, uint64_t parent)
{
    rank->hello =
        (struct hello){.rank = number,
                       .world_size = run->world_size,
                       .launch_kind = run->kind,
                       .launch = run->identity,
                       .starter = run->is_scripted ? STARTED_BY_SCRIPT : STARTED_BY_LAUNCHER,
                       .ancestry = {(uint64_t)process_count + 1, parent}};
    world_random_bytes(&rank->hello.process, sizeof rank->hello.process, NULL);
    rank->opener = rank->hello.process;
    rank->opens = 0;
    log_in(run, rank);
}

/* Logs in the rank's first process. If none of the others is running, it can only seem to be the
 * first of its run. */
static void start_rank(struct run *run, uint32_t number)
{
    bool seems_first = !is_waiting_for(run, number);
    start_process(run, &run->ranks[number], number, 0);
    if (!is_running(&run->ranks[number]))
        return;
    run->has_fresh_death = false;
    for (uint32_t other = 0; other < run->world_size; other++)
        run->ranks[other].seems_to_have_come =
            other == number || (run->ranks[other].seems_to_have_come && !seems_first);
}

static void leave(struct run *run, struct run_rank *rank)
{
    /* A launch that has no identity cannot be told from one that has ended, once its ranks go. */
    for (uint32_t other = 0; other < run->world_size; other++)
        run->must_succeed &= run->kind != LAUNCH_UNIDENTIFIED || run->ranks[other].has_logged_in;
    process_leave(rank->process);
    drive_until_quiet();
    rank->stage = ENDED;
}

/* Sends a request, and frees it. If it fails, the rank leaves. An OPEN sets its `opened`. */
static bool call(struct run *run, struct run_rank *rank, struct request *request)
{
    drive_maybe_reset(rank->process);
    drive_request(rank->process, request);
    bool succeeded = !request->error.code;
    REQUIRE(succeeded || !run->must_succeed, "a run that nothing disturbed has failed: %s",
            request->error.message);
    struct codec reply = codec_reader(request->reply.data, request->reply.size);
    if (succeeded && request->type == REQUEST_OPEN)
        opened_codec(&reply, &rank->opened);
    request_free(request);
    if (!succeeded)
        leave(run, rank);
    return succeeded;
}

/* Opens "val" for that many ranks. */
static void open_pass(struct run *run, struct run_rank *rank, uint32_t ranks, bool resume)
{
    struct open_request open = {.handle = ++rank->handle,
                                .name = "val",
                                .expected_rows = -1,
                                .ranks = ranks,
                                .join_timeout_ms = run->join_timeout_ms,
                                .resume = resume,
                                .opener = rank->opener,
                                .nth = rank->opens++,
                                .default_step = run->default_steps};
    for (struct run *other = truth.runs; resume && other < truth.runs + truth.run_count; other++)
        other->must_succeed &= other == run;
    struct request *request = process_new_request(rank->process, REQUEST_OPEN);
    struct codec body = codec_writer(&request->body);
    open_request_codec(&body, &open);
    rank->is_repeating_open = false;
    if (call(run, rank, request))
        rank->stage = TO_FINISH;
}

static int fail_if_ring_is_full(struct process *process, size_t size)
{
    world_fail("process %d has no room for %zu bytes", process->number, size);
}

/* Pushes one row, whose id no other has, and finishes. */
static void finish_pass(struct run *run, struct run_rank *rank, bool alone)
{
    REQUIRE(truth.push_count < MAX_PUSHES, "there are too many pushes");
    struct row row = {(int64_t)truth.push_count};
    truth.pushes[truth.push_count++] = (struct push){
        run, rank->pass, rank->hello.rank, alone, rank->opened.step, rank->opened.generation};
    REQUIRE(rows_push(rank->process, rank->handle, &row, 1, fail_if_ring_is_full) == 0,
            "a push failed");
    if (call(run, rank,
             process_new_handle_request(rank->process, REQUEST_FINISH,
                                        (struct handle_request){rank->handle})))
        rank->stage = ++rank->pass < run->passes ? TO_OPEN : TO_LEAVE;
}

bool rank_advance(struct run *run, uint32_t number)
{
    struct run_rank *rank = &run->ranks[number];
    if (rank->stage == ENDED || (rank->stage == TO_LOG_IN && is_indistinguishable(run, number)))
        return false;
    if (rank->stage == TO_LOG_IN) {
        start_rank(run, number);
    } else if (rank->stage == TO_OPEN) {
        open_pass(run, rank, run->world_size, run->resume);
    } else if (rank->stage == TO_FINISH) {
        finish_pass(run, rank, false);
    } else {
        leave(run, rank);
    }
    return true;
}

/* A rank whose host crashes seems connected for a lease, so none does here that only a connection
 * tells from its rerun. */
bool rank_kill(struct run *run, uint32_t number)
{
    struct run_rank *rank = &run->ranks[number];
    if (rank->stage == ENDED)
        return false;
    if (is_running(rank)) {
        bool is_silent = run->kind != LAUNCH_UNIDENTIFIED && !run->is_scripted && one_in(2);
        process_kill(rank->process, is_silent ? FAULT_SILENCE : FAULT_RESET);
        run->has_fresh_death = true;
        drive_until_quiet();
    }
    rank->stage = ENDED;
    run->must_succeed = false;
    return true;
}

bool rank_retry(struct run *run, uint32_t number)
{
    struct run_rank *rank = &run->ranks[number];
    if (run->kind != LAUNCH_NAMED || !rank->has_logged_in || !may_start_extra_process())
        return false;
    if (is_running(rank))
        process_kill(rank->process, one_in(2) ? FAULT_SILENCE : FAULT_RESET);
    world_count("retried ranks");
    rank->pass = 0;
    start_process(run, rank, number, 0);
    return true;
}

bool rank_hand_over(struct run *run, uint32_t number)
{
    struct run_rank *rank = &run->ranks[number];
    if (run->kind != LAUNCH_IDENTIFIED || run->is_scripted || rank->stage != TO_OPEN ||
        rank->is_repeating_open || !may_start_extra_process())
        return false;
    world_count("ranks handed to a new process");
    if (one_in(2)) /* else it stays, idle, as a pool's worker does */
        leave(run, rank);
    start_process(run, rank, number, 0);
    return true;
}

bool rank_fork(struct run *run, uint32_t number)
{
    const struct run_rank *parent = &run->ranks[number];
    if (number != 0 || run->world_size == 1 || !is_running(parent) || !may_start_extra_process())
        return false;
    struct run_rank child = {0};
    start_process(run, &child, number, parent->hello.ancestry[0]);
    REQUIRE(child.stage == TO_OPEN, "a rank's child was refused");
    open_pass(run, &child, 1, false);
    if (child.stage == TO_FINISH)
        finish_pass(run, &child, true);
    if (child.stage != ENDED && one_in(2))
        process_kill(child.process, FAULT_RESET); /* as _exit does */
    else if (child.stage != ENDED)
        leave(run, &child);
    world_count("children that opened alone");
    return true;
}

bool rank_miss_lease(struct run *run, uint32_t number)
{
    struct run_rank *rank = &run->ranks[number];
    if (rank->stage != TO_OPEN || rank->pass == 0 || !may_start_extra_process())
        return false;
    if (one_in(2)) {
        open_pass(run, rank, run->world_size, run->resume);
        if (rank->stage == ENDED)
            return true;
        rank->opens--; /* as if the answer had never come */
        rank->is_repeating_open = true;
        world_count("repeated opens");
    }
    process_kill(rank->process, FAULT_SILENCE);
    drive_for(2 * (int64_t)LEASE_MS, true);
    /* An unidentified launch that has given up on a rank refuses it. */
    for (struct run *other = truth.runs; other < truth.runs + truth.run_count; other++)
        for (uint32_t i = 0; other->kind == LAUNCH_UNIDENTIFIED && i < other->world_size; i++)
            other->must_succeed &= other->ranks[i].has_logged_in;
    log_in(run, rank);
    REQUIRE(rank->stage == TO_OPEN, "a process that had missed a lease was refused");
    world_count("logins after a missed lease");
    return true;
}
