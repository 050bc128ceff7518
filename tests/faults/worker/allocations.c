/* Fails libworker's nth allocation, on whichever thread, for every n of a short scenario against a
 * real aggregator. Each run must give the right answers or an error, and leak nothing. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/faults/heap.h"
#include "tests/support/c/stream.h"
#include "worker/formats/writer.h"

/* The bytes of a row's `bulk`: three of them take several frames, and more than the ring. */
enum { BULK_BYTES = 40000, ROWS = 3 };

static _Atomic size_t allocations;
static size_t nth;
static size_t burst;                       /* how many fail in a row */
static bool insists;                       /* a call that fails for want of memory is made again */
static size_t before_pushes, after_pushes; /* the allocations so far */

#define ATTEMPT(call)                                                                              \
    do {                                                                                           \
        int outcome_;                                                                              \
        while ((outcome_ = (call)) == MUSTER_E_NO_MEMORY && insists)                               \
            continue;                                                                              \
        TRY(outcome_);                                                                             \
    } while (0)

static bool is_nth(void)
{
    size_t number = ++allocations;
    return number >= nth && number - nth < burst;
}

/* What a run has to free, wherever it stops. */
struct run {
    muster_worker *worker;
    muster_dataset *dataset;
    muster_result *results[4];
};

static int push_rows(struct run *run)
{
    static const uint8_t bulk[ROWS][BULK_BYTES];
    static int64_t step;
    step++;
    ATTEMPT(muster_open(run->worker, "val",
                        MUSTER_OPEN_OPTIONS(METRIC("accuracy(id, d.guess)"), KEY("id"),
                                            .step = step, .resume = true),
                        &run->dataset, &error));
    ATTEMPT(muster_kept(run->dataset, MUSTER_DEFAULT_TIMEOUT, &run->results[0], &error));
    ATTEMPT(muster_promise(run->dataset, "own", &error));
    ATTEMPT(muster_expect(run->dataset, ROWS + 1, &error));
    before_pushes = allocations;
    ATTEMPT(
        TRY_PUSH(run->dataset, ROWS, I64("id", 0, 1, 2), I64("d.guess", 0, 1, 9),
                 COLUMN("bulk", MUSTER_U8, bulk, .ndim = 1, .shape = VALUES(int64_t, BULK_BYTES))));
    ATTEMPT(muster_flush(run->dataset, MUSTER_DEFAULT_TIMEOUT, &error));
    ATTEMPT(TRY_PUSH(run->dataset, 1, I64("id", 3), I64("d.guess", 3), BOOL("ok", 1),
                     COLUMN("half", MUSTER_BF16, VALUES(uint16_t, 0x3FC0)),
                     COLUMN("any", MUSTER_JSON, "[[1]]", .offsets = VALUES(int64_t, 0, 5))));
    after_pushes = allocations;
    ATTEMPT(muster_finish(run->dataset, &error));
    return 0;
}

static int score(struct run *run)
{
    muster_result **results = run->results;
    ATTEMPT(
        muster_wait(run->dataset, MUSTER_DEFAULT_TIMEOUT, MUSTER_UNPUBLISHED, &results[1], &error));
    ATTEMPT(muster_publish(results[1], &(struct muster_metric){"own", .value = 7}, &error));
    muster_dataset *attached;
    ATTEMPT(muster_attach(run->worker, "val", muster_dataset_info(run->dataset)->step, 0, &attached,
                          &error));
    ATTEMPT(muster_wait(attached, MUSTER_DEFAULT_TIMEOUT, 0, &results[2], &error));
    EQUAL(muster_summary(results[2])->rows, ROWS + 1);
    EQUAL(muster_summary(results[2])->duplicates, 0);
    EXACTLY(metric(results[2], "m"), .75);
    EXACTLY(metric(results[2], "own"), 7);
    ATTEMPT(muster_eval(results[2], &(struct muster_metric_spec){"m", "sum(id)"}, 1,
                        MUSTER_DEFAULT_TIMEOUT, &results[3], &error));
    EXACTLY(metric(results[3], "m"), 6);
    return 0;
}

static int fetch(muster_result *result)
{
    struct ArrowArrayStream stream;
    struct ArrowSchema schema;
    struct ArrowArray array;
    TRY(muster_fetch(result, &stream, &error));
    int status = stream.get_schema(&stream, &schema);
    if (status == 0) {
        schema.release(&schema);
        status = stream.get_next(&stream, &array);
    }
    if (status == 0) {
        EQUAL(array.length, ROWS + 1);
        EQUAL(((const int64_t *)array.children[0]->buffers[1])[ROWS], ROWS);
        array.release(&array);
    } else {
        error_set(&error, MUSTER_E_NO_MEMORY, "%s", stream.get_last_error(&stream));
    }
    stream.release(&stream);
    return status ? error.code : 0;
}

static int carry_on(const struct output *output, struct muster_error *why)
{
    (void)output, (void)why;
    return 0;
}

/* The first run has no fault, and sets the size that every later file must have. */
static int save(muster_result *result, const struct format *format, uint64_t *size)
{
    struct layout layout;
    TRY(layout_init(&layout, muster_summary(result), NULL, 0, &error));
    struct output output = {memfd_create("saved", MFD_CLOEXEC), "it", true,
                            .on_progress = carry_on};
    struct writer writer;
    int status = writer_init(&writer, format, result, &layout, &error);
    if (status == 0)
        status = writer_write_file(&writer, NO_FILE_LIMITS, &output, &error);
    if (status == 0 && *size)
        EQUAL(output.bytes, *size);
    *size = *size ? *size : output.bytes;
    writer_free(&writer);
    close(output.descriptor);
    layout_free(&layout);
    return status;
}

static int play(struct run *run, const char *transport)
{
    static uint64_t sizes[3];
    ATTEMPT(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                          .transport = transport, .world_size = 1,
                                          .ring_size = MIN_RING_BYTES, .timeout_ms = DEADLINE_MS),
                           &run->worker, &error));
    TRY(push_rows(run));
    TRY(score(run));
    ATTEMPT(fetch(run->results[2]));
    ATTEMPT(save(run->results[2], &format_json_lines, &sizes[0]));
    ATTEMPT(save(run->results[2], &format_csv, &sizes[1]));
    ATTEMPT(save(run->results[2], &format_safetensors, &sizes[2]));
    struct muster_removal removal;
    /* One whose answer is lost has still been done, so a second would find nothing. */
    return insists ? 0 : muster_remove(run->worker, "val", -1, 0, &removal, &error);
}

/* Returns whether the caller was told of an error. */
static bool run_once(const char *transport)
{
    struct run run = {0};
    error = (struct muster_error){0};
    allocations = 0;
    heap_fails = is_nth;
    int status = play(&run, transport);
    for (size_t i = 0; i < COUNT_OF(run.results); i++)
        muster_result_free(run.results[i]);
    struct muster_error at_close = {0};
    int closed = muster_close(run.worker, MUSTER_DEFAULT_TIMEOUT, &at_close);
    heap_fails = NULL;

    const struct muster_error *told = status ? &error : &at_close;
    if ((status || closed) && (insists || allocations < nth || !strstr(told->message, "memory")))
        fail_test(HERE, "allocation %zu gave error %d: %s", nth, told->code, told->message);
    if (closed == MUSTER_E_TIMEOUT)
        fail_test(HERE, "after allocation %zu, closing hung: %s", nth, at_close.message);
    return status || closed;
}

static void fail_each(const char *transport, size_t in_a_row)
{
    burst = in_a_row;
    nth = SIZE_MAX;
    run_once(transport);
    size_t blocks = heap_blocks_in_use();
    size_t descriptors = count_descriptors(getpid());
    /* These pushes also try the metrics on their rows, and go on if they have no memory for that.
     * Elsewhere, most faults must reach the caller. */
    size_t first = before_pushes + 1, last = after_pushes;
    size_t faults = 0, errors = 0;
    nth = 0;
    do {
        nth++;
        bool was_told = run_once(transport);
        if (nth < first || nth > last) {
            faults++;
            errors += was_told;
        }
        if (heap_blocks_in_use() != blocks || count_descriptors(getpid()) != descriptors)
            fail_test(HERE, "after allocation %zu, %zu blocks and %zu descriptors have leaked", nth,
                      heap_blocks_in_use() - blocks, count_descriptors(getpid()) - descriptors);
    } while (allocations >= nth);
    cr_log_info("%s: %zu faults outside the pushes, of which %zu were errors", transport, faults,
                errors);
    TRUE(insists || errors > faults / 2);
}

SERVED(libworker, one_allocation_over_local, LONG_LEASE)
{
    fail_each("local", 1);
}

SERVED(libworker, one_allocation_over_tcp, LONG_LEASE)
{
    fail_each("tcp", 1);
}

SERVED(libworker, several_in_a_row_so_that_tidying_up_fails_too, LONG_LEASE)
{
    fail_each("auto", 4);
}

SERVED(libworker, a_call_that_failed_can_be_made_again, LONG_LEASE)
{
    insists = true;
    fail_each("auto", 1);
}
