/* The limits of docs/limits.md, each at its value and one past it. Those on names, columns and
 * nesting are among the unit tests, as are those on a metric's arguments. Those that libworker
 * never lets a caller reach are in bad_peers.c, and those on flags in tests/cli. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "common/base/limits.h"
#include "common/metrics/limits.h"
#include "tests/support/c/harness.h"

/* "n0", "n1" and so on. */
static const char *numbered_name(size_t number)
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

/* Connects and closes again. Returns the first failure's status. */
static int try_connect(struct muster_options *options)
{
    muster_worker *worker;
    options->address = server.address;
    options->token = server.token;
    TRY(muster_connect(options, &worker, &error));
    return muster_close(worker, DEADLINE_MS, &error);
}

SERVED(limits, world_size_and_ring_and_timeouts, LONG_LEASE)
{
    OK(try_connect(MUSTER_OPTIONS(.rank = MAX_WORLD_SIZE - 1, .world_size = MAX_WORLD_SIZE)));
    TRUE(try_connect(MUSTER_OPTIONS(.world_size = MAX_WORLD_SIZE + 1)) != 0);
    CONTAINS(error.message, "65536");
    OK(try_connect(MUSTER_OPTIONS(.ring_size = MIN_RING_BYTES)));
    TRUE(try_connect(MUSTER_OPTIONS(.ring_size = MIN_RING_BYTES - 1)) != 0);
    CONTAINS(error.message, "ring");
    OK(try_connect(MUSTER_OPTIONS(.ring_size = MAX_RING_BYTES)));
    TRUE(try_connect(MUSTER_OPTIONS(.ring_size = MAX_RING_BYTES + 1)) != 0);
    CONTAINS(error.message, "ring");

    muster_worker *worker = connect_with(MUSTER_OPTIONS(.timeout_ms = MAX_DURATION_MS));
    TRUE(try_connect(MUSTER_OPTIONS(.timeout_ms = MAX_DURATION_MS + 1)) != 0);
    CONTAINS(error.message, "365 days");
    OK(try_open(worker, MUSTER_OPEN_OPTIONS(.join_timeout_ms = MAX_DURATION_MS)));
    FAILS(try_open(worker, MUSTER_OPEN_OPTIONS(.join_timeout_ms = MAX_DURATION_MS + 1)),
          MUSTER_E_INVALID, "365 days");
}

SERVED(limits, bytes_of_a_token, LONG_LEASE)
{
    char token[MAX_TOKEN_BYTES + 2] = "";
    muster_worker *worker;
    struct muster_options *options = MUSTER_OPTIONS(.address = server.address, .token = token);
    memset(token, 't', MAX_TOKEN_BYTES);
    FAILS(muster_connect(options, &worker, &error), MUSTER_E_DENIED, "token");
    token[MAX_TOKEN_BYTES] = 't';
    TRUE(muster_connect(options, &worker, &error) != 0);
    CONTAINS(error.message, "256");
}

/* An interrupt callback: ends the wait at once if the flag is set. */
static bool interrupt_if_armed(void *armed)
{
    return *(bool *)armed;
}

/* With the aggregator stopped, the push that is admitted fills the ring and goes no further. */
SERVED(limits, bytes_of_a_push, LONG_LEASE)
{
    enum { HEADER_BYTES = 32 }; /* of the batch, and of a column named "x" with one dimension */
    void *zeros =
        mmap(NULL, MAX_PUSH_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    TRUE(zeros != MAP_FAILED);
    static bool armed;
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.ring_size = MIN_RING_BYTES, .interrupted = interrupt_if_armed,
                                    .context = &armed));
    muster_dataset *dataset = open_on(worker, "val", NULL);
    int64_t size = MAX_PUSH_BYTES - HEADER_BYTES + 1;
    const struct muster_column column = {"x", MUSTER_U8, zeros, .ndim = 1, .shape = &size};
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_LIMIT, "16 GiB");
    size--;
    armed = true;
    pause_process(server.pid);
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INTERRUPTED, "");
    EQUAL(kill(server.pid, SIGCONT), 0);
    armed = false;
    munmap(zeros, MAX_PUSH_BYTES);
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
    char digest[MAX_SAMPLES_DIGEST_BYTES + 2] = "";
    memset(digest, 'a', MAX_SAMPLES_DIGEST_BYTES + 1);
    FAILS(muster_expect_samples(dataset, digest, &error), MUSTER_E_LIMIT, "64 bytes");
    OK(muster_expect_samples(dataset, digest + 1, &error));
    OK(muster_expect(dataset, MAX_DATASET_ROWS, &error));
    FAILS(muster_expect(dataset, (int64_t)MAX_DATASET_ROWS + 1, &error), MUSTER_E_LIMIT,
          "4294967295");
    flush(dataset);
    PUSH(dataset, 1, same);
    FAILS(muster_flush(dataset, DEADLINE_MS, &error), MUSTER_E_LIMIT, "4294967295 rows");
    FAILS(try_close(worker), MUSTER_E_LIMIT, "4294967295 rows");
}

SERVED(limits, columns_and_bytes_of_a_key, LONG_LEASE)
{
    static char text[MAX_KEY_BYTES + 1];
    const char *names[MAX_KEY_COLUMNS + 1];
    struct muster_column columns[MAX_KEY_COLUMNS + 1];
    int64_t offsets[] = {0, MAX_KEY_BYTES};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        names[i] = numbered_name(i);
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
    FAILS(muster_push(dataset, 1, columns, 1, NULL, &error), MUSTER_E_LIMIT, "the limit is 4096");
}

SERVED(limits, metrics_and_their_length, LONG_LEASE)
{
    static char longest[MAX_EXPRESSION_BYTES + 2];
    struct muster_metric_spec specs[MAX_METRICS + 1];
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        specs[i] = (struct muster_metric_spec){numbered_name(i), longest};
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

/* The status of one metric over a result's rows. */
static int try_metric(muster_result *rows, const char *expression)
{
    muster_result *scored = NULL;
    const struct muster_metric *unused;
    OK(muster_eval(rows, &(struct muster_metric_spec){"m", expression}, 1, DEADLINE_MS, &scored,
                   &error));
    int status = muster_metric(scored, "m", &unused, &error);
    muster_result_free(scored);
    return status;
}

SERVED(limits, values_that_metrics_read_and_give, LONG_LEASE)
{
    static char text[MAX_KEY_BYTES + 1];
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 1, I64("one", 1), I64("most", MAX_RELEVANT), I64("more", MAX_RELEVANT + 1),
         I64("last", MAX_CLASSES - 1), I64("past", MAX_CLASSES), TEXT("long", text, MAX_KEY_BYTES),
         TEXT("longer", text, MAX_KEY_BYTES + 1));
    finish_ranks(&dataset, 1);
    muster_result *rows = await_result(dataset);
    OK(try_metric(rows, "map(one, one, group=long, relevant=most)"));
    TRUE(try_metric(rows, "map(one, one, group=long, relevant=more)") != 0);
    CONTAINS(error.message, "from 0 to 16777216");
    TRUE(try_metric(rows, "map(one, one, group=longer)") != 0);
    CONTAINS(error.message, "4096 bytes");
    OK(try_metric(rows, "f1(last, last, average=macro)"));
    TRUE(try_metric(rows, "f1(past, past, average=macro)") != 0);
    CONTAINS(error.message, "1048576");

    _Static_assert(MAX_MATRIX_CLASSES * MAX_MATRIX_CLASSES == MAX_RESULT_NUMBERS, "both at once");
    OK(try_metric(rows, "confusion_matrix(one, one, classes=4096)"));
    TRUE(try_metric(rows, "confusion_matrix(one, one, classes=4097)") != 0);
    CONTAINS(error.message, "4096");
}

SERVED_WITH(limits, promises_and_their_size, DATA_DIR)
{
    /* What else a request to publish "n0" holds. */
    enum { OVERHEAD_BYTES = 50 };
    static char json[MAX_PUBLISHED_BYTES];
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    for (size_t i = 0; i < MAX_METRICS; i++)
        OK(muster_promise(dataset, numbered_name(i), &error));
    FAILS(muster_promise(dataset, "more", &error), MUSTER_E_LIMIT, "256");
    finish_ranks(&dataset, 1);
    muster_result *result = NULL;
    OK(muster_wait(dataset, DEADLINE_MS, MUSTER_UNPUBLISHED, &result, &error));
    struct muster_metric value = {"n0", .json = json};
    memset(json, '1', sizeof json - OVERHEAD_BYTES + 1);
    FAILS(muster_publish(result, &value, &error), MUSTER_E_LIMIT, "124 MiB");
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

/* A thread's body: waits for the result, and counts a MUSTER_E_LIMIT. */
static void *wait_and_count_refusal(void *dataset)
{
    muster_result *result = NULL;
    refusals += muster_wait(dataset, DEADLINE_MS, 0, &result, NULL) == MUSTER_E_LIMIT;
    return result;
}

SERVED(limits, waits_under_way, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    finish_ranks(ranks, 1);
    pthread_t threads[MAX_PENDING_REQUESTS + 1];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        EQUAL(pthread_create(&threads[i], NULL, wait_and_count_refusal, ranks[0]), 0);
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
