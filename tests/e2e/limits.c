/* The limits of docs/limits.md, each at its value and one past it. Those on names, columns and
 * nesting are among the unit tests, and that on a push's bytes is in strangers.c. */
#include <pthread.h>
#include <stdatomic.h>

#include "common/limits.h"
#include "tests/support/harness.h"

static const char *numbered(size_t number)
{
    static char names[MAX_METRICS + 1][8];
    snprintf(names[number], sizeof names[0], "n%zu", number);
    return names[number];
}

static int try_open(muster_worker *worker, const struct muster_open_options *options)
{
    muster_dataset *dataset;
    return muster_open(worker, "val", options, &dataset, &error);
}

static int try_connect(struct muster_options *options)
{
    muster_worker *worker;
    options->address = server.address;
    options->token = server.token;
    TRY(muster_connect(options, &worker, &error));
    return muster_close(worker, PATIENCE_MS, &error);
}

SERVED(limits, world_size_and_ring_and_timeouts, LONG_LEASE)
{
    OK(try_connect(MUSTER_OPTIONS(.rank = MAX_WORLD_SIZE - 1, .world_size = MAX_WORLD_SIZE)));
    TRUE(try_connect(MUSTER_OPTIONS(.world_size = MAX_WORLD_SIZE + 1)) != 0);
    CONTAINS(error.message, "65536");
    OK(try_connect(MUSTER_OPTIONS(.ring_size = MIN_RING_BYTES)));
    TRUE(try_connect(MUSTER_OPTIONS(.ring_size = MIN_RING_BYTES - 1)) != 0);
    CONTAINS(error.message, "ring");
    TRUE(try_connect(MUSTER_OPTIONS(.ring_size = MAX_RING_BYTES + 1)) != 0);
    CONTAINS(error.message, "ring");

    muster_worker *worker = connect_with(MUSTER_OPTIONS(.timeout_ms = MAX_DURATION_MS));
    TRUE(try_connect(MUSTER_OPTIONS(.timeout_ms = MAX_DURATION_MS + 1)) != 0);
    CONTAINS(error.message, "365 days");
    OK(try_open(worker, MUSTER_OPEN_OPTIONS(.join_timeout_ms = MAX_DURATION_MS)));
    FAILS(try_open(worker, MUSTER_OPEN_OPTIONS(.join_timeout_ms = MAX_DURATION_MS + 1)),
          MUSTER_E_INVALID, "365 days");
}

SERVED(limits, dimensions, LONG_LEASE)
{
    const int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 1, COLUMN("x", MUSTER_I64, ones, .ndim = MUSTER_MAX_DIMS, .shape = ones));
    FAILS(TRY_PUSH(dataset, 1, COLUMN("y", MUSTER_I64, ones, .ndim = 9, .shape = ones)),
          MUSTER_E_LIMIT, "8");
    finish_ranks(&dataset, 1);
    SAME_TEXT(render(await_result(dataset), "x"), "[[[[[[[[1]]]]]]]]");
}

/* The small budget spares the machine an index of 32 GiB. */
SERVED_WITH(limits, rows_of_a_push_and_of_a_dataset, "--memory", "16m")
{
    const struct muster_column same = {"x", MUSTER_U8, "a", MUSTER_REPEAT};
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    FAILS(TRY_PUSH(dataset, (int64_t)MAX_PUSH_ROWS + 1, same), MUSTER_E_LIMIT, "2147483647");
    PUSH(dataset, MAX_PUSH_ROWS, same);
    PUSH(dataset, MAX_PUSH_ROWS, same);
    PUSH(dataset, 1, same);
    OK(muster_expect(dataset, MAX_DATASET_ROWS, &error));
    FAILS(muster_expect(dataset, (int64_t)MAX_DATASET_ROWS + 1, &error), MUSTER_E_LIMIT,
          "4294967295");
    flush(dataset);
    PUSH(dataset, 1, same);
    FAILS(muster_flush(dataset, PATIENCE_MS, &error), MUSTER_E_LIMIT, "4294967295 rows");
    FAILS(try_close(worker), MUSTER_E_LIMIT, "4294967295 rows");
}

SERVED(limits, columns_and_bytes_of_a_key, LONG_LEASE)
{
    static char text[MAX_KEY_BYTES + 1];
    const char *names[MAX_KEY_COLUMNS + 1];
    struct muster_column columns[MAX_KEY_COLUMNS + 1];
    int64_t offsets[] = {0, MAX_KEY_BYTES};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        names[i] = numbered(i);
        columns[i] = (struct muster_column){names[i], MUSTER_TEXT, text, .offsets = offsets};
    }
    muster_worker *worker = connect_rank(0, 1);
    FAILS(try_open(worker, MUSTER_OPEN_OPTIONS(.key = names, .key_count = MAX_KEY_COLUMNS + 1)),
          MUSTER_E_LIMIT, "8 columns");
    muster_dataset *dataset =
        open_on(worker, "val", MUSTER_OPEN_OPTIONS(.key = names, .key_count = MAX_KEY_COLUMNS));
    for (int copy = 0; copy < 2; copy++)
        OK(muster_push(dataset, 1, columns, MAX_KEY_COLUMNS, NULL, &error));
    finish_ranks(&dataset, 1);
    EQUAL(muster_summary(await_result(dataset))->duplicates, 1);

    dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.key = names, .key_count = 1));
    offsets[1]++;
    OK(muster_push(dataset, 1, columns, 1, NULL, &error));
    finish_ranks(&dataset, 1);
    FAILS(try_wait(dataset, PATIENCE_MS), MUSTER_E_LIMIT, "the limit is 4096");
}

SERVED(limits, metrics_and_their_length, LONG_LEASE)
{
    static char longest[MAX_EXPRESSION_BYTES + 2];
    struct muster_metric_spec specs[MAX_METRICS + 1];
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        specs[i] = (struct muster_metric_spec){numbered(i), longest};
    muster_worker *worker = connect_rank(0, 1);
    snprintf(longest, sizeof longest, "%*s", MAX_EXPRESSION_BYTES + 1, "accuracy(id, id)");
    FAILS(try_open(worker, MUSTER_OPEN_OPTIONS(.metrics = specs, .metric_count = 1)),
          MUSTER_E_LIMIT, "1024 bytes");
    snprintf(longest, sizeof longest, "%*s", MAX_EXPRESSION_BYTES, "accuracy(id, id)");
    FAILS(try_open(worker, MUSTER_OPEN_OPTIONS(.metrics = specs, .metric_count = MAX_METRICS + 1)),
          MUSTER_E_LIMIT, "256");
    muster_dataset *dataset =
        open_on(worker, "val", MUSTER_OPEN_OPTIONS(.metrics = specs, .metric_count = MAX_METRICS));
    PUSH(dataset, 1, I64("id", 1));
    finish_ranks(&dataset, 1);
    EXACTLY(metric(await_result(dataset), "n255"), 1);
}

SERVED_WITH(limits, promises_and_their_size, DATA_DIR)
{
    /* What else a request to publish "n0" holds. */
    enum { OVERHEAD_BYTES = 50 };
    static char json[MAX_PUBLISHED_BYTES];
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    for (size_t i = 0; i < MAX_METRICS; i++)
        OK(muster_promise(dataset, numbered(i), &error));
    FAILS(muster_promise(dataset, "more", &error), MUSTER_E_LIMIT, "256");
    finish_ranks(&dataset, 1);
    muster_result *result = NULL;
    OK(muster_wait(dataset, PATIENCE_MS, MUSTER_UNPUBLISHED, &result, &error));
    struct muster_metric value = {"n0", .json = json};
    memset(json, '1', sizeof json - OVERHEAD_BYTES + 1);
    FAILS(muster_publish(result, &value, &error), MUSTER_E_LIMIT, "60 MiB");
    json[sizeof json - OVERHEAD_BYTES] = '\0';
    OK(muster_publish(result, &value, &error));
    muster_result_free(result);
}

SERVED(limits, missing_ids, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    for (int64_t missing = MAX_MISSING_IDS; missing <= MAX_MISSING_IDS + 1; missing++) {
        muster_dataset *dataset =
            open_on(worker, "val", MUSTER_OPEN_OPTIONS(.expected_rows = missing + 1));
        PUSH(dataset, 1, I64("id", 0));
        finish_ranks(&dataset, 1);
        const struct muster_summary *summary = muster_summary(await_partial(dataset));
        EQUAL(summary->missing_id_count, MAX_MISSING_IDS);
        EQUAL(summary->missing_ids[MAX_MISSING_IDS - 1], MAX_MISSING_IDS);
    }
}

static _Atomic int refusals;

static void *wait_for(void *dataset)
{
    muster_result *result = NULL;
    refusals += muster_wait(dataset, PATIENCE_MS, 0, &result, NULL) == MUSTER_E_LIMIT;
    return result;
}

SERVED(limits, waits_under_way, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    finish_ranks(ranks, 1);
    pthread_t threads[MAX_PENDING_REQUESTS + 1];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        EQUAL(pthread_create(&threads[i], NULL, wait_for, ranks[0]), 0);
    AWAIT(refusals);
    finish_ranks(ranks + 1, 1);
    size_t answers = 0;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        answers += result != NULL;
        muster_result_free(result);
    }
    EQUAL(answers, MAX_PENDING_REQUESTS);
}
