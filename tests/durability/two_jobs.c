/* Two jobs on one aggregator at once, each rank a thread, for ThreadSanitizer to watch. Between
 * them they log in, open, resume, push, peek, score, read, evict, load and remove, while an admin
 * asks. */
#include <pthread.h>

#include "tests/durability/support.h"

enum { JOBS = 2, RANKS = 3, PASSES = 12, ROWS_A_RANK = 40 };

struct rank {
    pthread_t thread;
    int job;
    int number;
    int status;
    struct muster_error error;
    bool has_journal;
    char token[MAX_TOKEN_BYTES + 1];
};

static _Atomic int ranks_running;

static int64_t value_in(const struct rank *rank, int64_t step)
{
    return 1000 * (int64_t)rank->job + step;
}

static int push_own_rows(const struct rank *rank, muster_dataset *dataset, int64_t step,
                         struct muster_error *failure)
{
    for (int64_t id = rank->number; id < RANKS * ROWS_A_RANK; id += RANKS) {
        const struct muster_column columns[] = {I64("id", id), I64("value", value_in(rank, step))};
        TRY(muster_push(dataset, 1, columns, COUNT_OF(columns), NULL, failure));
        if (id / RANKS != ROWS_A_RANK / 2)
            continue;
        muster_result *peek;
        TRY(muster_wait(dataset, 0, MUSTER_PARTIAL, &peek, failure));
        muster_result_free(peek);
    }
    return muster_finish(dataset, failure);
}

/* Waits for the dataset, and checks its sum and, if `reads`, that its rows can be read. */
static int check_result(const struct rank *rank, muster_dataset *dataset, int64_t step, bool reads,
                        struct muster_error *failure)
{
    muster_result *result;
    TRY(muster_wait(dataset, DEADLINE_MS, 0, &result, failure));
    double sum = muster_summary(result)->metrics[0].value;
    struct muster_batch *batch = NULL;
    int status = reads ? muster_read(result, 0, NULL, 0, &batch, failure) : 0;
    muster_batch_free(batch);
    muster_result_free(result);
    if (sum != (double)(value_in(rank, step) * RANKS * ROWS_A_RANK))
        return FAIL(failure, MUSTER_E_MISMATCH, "the sum of step %d is %g", (int)step, sum);
    return status;
}

static int run_one_pass(const struct rank *rank, muster_worker *worker, int64_t step, bool resume,
                        struct muster_error *failure)
{
    muster_dataset *dataset;
    TRY(muster_open(
        worker, "val",
        MUSTER_OPEN_OPTIONS(METRIC("sum(value)"), .has_step = true, .step = step, .resume = resume),
        &dataset, failure));
    int status = push_own_rows(rank, dataset, step, failure);
    if (status == 0)
        status = check_result(rank, dataset, step, true, failure);
    muster_dataset_free(dataset);
    return status;
}

/* Logs in as a reader, and checks a step whose rows have been evicted since. */
static int read_earlier_step(const struct rank *rank, int64_t step, struct muster_error *failure)
{
    muster_worker *reader;
    TRY(muster_connect(
        MUSTER_OPTIONS(.address = server.address, .token = rank->token, .reader = true), &reader,
        failure));
    muster_dataset *dataset = NULL;
    int status = muster_attach(reader, "val", step, 0, &dataset, failure);
    if (status == 0)
        status = check_result(rank, dataset, step, rank->has_journal, failure);
    muster_dataset_free(dataset);
    int closed = muster_close(reader, DEADLINE_MS, status == 0 ? failure : NULL);
    return status != 0 ? status : closed;
}

/* A rank that has a step's result knows that every rank is done with the step before. */
static int run_passes(const struct rank *rank, muster_worker *worker, struct muster_error *failure)
{
    for (int64_t step = 0; step < PASSES; step++) {
        TRY(run_one_pass(rank, worker, step, false, failure));
        TRY(run_one_pass(rank, worker, step, true, failure));
        struct muster_removal removed;
        if (rank->number == 0 && step >= 4)
            TRY(muster_remove(worker, "val", step - 4, 0, &removed, failure));
        else if (rank->number != 0 && step >= 2)
            TRY(read_earlier_step(rank, step - 2, failure));
    }
    return 0;
}

static void *run_rank(void *argument)
{
    struct rank *rank = argument;
    muster_worker *worker = NULL;
    rank->status = muster_connect(MUSTER_OPTIONS(.address = server.address, .token = rank->token,
                                                 .rank = rank->number, .world_size = RANKS),
                                  &worker, &rank->error);
    if (rank->status == 0) {
        rank->status = run_passes(rank, worker, &rank->error);
        muster_close(worker, DEADLINE_MS, NULL);
    }
    ranks_running--;
    return NULL;
}

/* Runs `muster stats` and `muster ls` over all jobs. */
static void ask_as_admin(void)
{
    char secret[sizeof server.directory + 8];
    snprintf(secret, sizeof secret, "%s/secret", server.directory);
    FILE *nowhere = fopen("/dev/null", "we");
    const char *const commands[] = {"stats", "ls"};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        EQUAL(exit_status_of(spawn(VALUES(char *const, "bin/muster", commands[i], "--address",
                                          server.address, "--secret-file", secret, NULL),
                                   -1, fileno(nowhere))),
              0);
    fclose(nowhere);
}

static void run_two_jobs(bool has_journal)
{
    static struct rank ranks[JOBS * RANKS];
    ranks_running = JOBS * RANKS;
    for (int i = 0; i < JOBS * RANKS; i++) {
        ranks[i] = (struct rank){.job = i / RANKS, .number = i % RANKS, .has_journal = has_journal};
        snprintf(ranks[i].token, sizeof ranks[i].token, "%s",
                 token_for(ranks[i].job ? "second" : "first"));
    }
    for (int i = 0; i < JOBS * RANKS; i++)
        EQUAL(pthread_create(&ranks[i].thread, NULL, run_rank, &ranks[i]), 0);
    while (ranks_running)
        ask_as_admin();
    for (int i = 0; i < JOBS * RANKS; i++) {
        EQUAL(pthread_join(ranks[i].thread, NULL), 0);
        error = ranks[i].error;
        OK(ranks[i].status);
    }
}

SERVED(two_jobs, in_memory, LONG_LEASE)
{
    run_two_jobs(false);
}

SERVED_WITH(two_jobs, with_a_journal, DATA_DIR, "--keep", "1", "--fsync", "10ms")
{
    run_two_jobs(true);
}

SERVED_WITH(two_jobs, with_every_answer_synced, DATA_DIR, "--keep", "1", "--fsync", "always")
{
    run_two_jobs(true);
}
