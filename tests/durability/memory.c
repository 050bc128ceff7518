/* More rows than memory, and more passes than memory. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/durability/support.h"
#include "tests/support/c/process_status.h"

enum { ROW_WORDS = 512, PUSH_ROWS = 256 };

/* The sanitizers keep freed memory, and much of their own. */
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
#define AT_MOST(actual, bound) ((void)(actual), (void)(bound))
#else
#define AT_MOST(actual, bound) TRUE((int64_t)(actual) <= (int64_t)(bound))
#endif

/* An export would then take long, and shows no race that a read does not. */
#ifdef __SANITIZE_THREAD__
enum { SEEKS_RACES = true };
#else
enum { SEEKS_RACES = false };
#endif

static _Atomic int64_t peak;
static _Atomic bool watching;

/* Pages of files are left out, since the kernel takes those back whenever it likes. */
static void *watch_memory(void *unused)
{
    while (watching) {
        int64_t now =
            process_memory(server.pid, "RssAnon:") + process_memory(server.pid, "RssShmem:");
        peak = MAX(peak, now);
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
    return unused;
}

/* Descending, so that the index leads back and forth through the file. Every fourth row is wrong.
 */
static void push_wide_rows(muster_dataset *dataset, int64_t first)
{
    static int64_t wide[PUSH_ROWS][ROW_WORDS];
    int64_t ids[PUSH_ROWS];
    int64_t guesses[PUSH_ROWS];
    int64_t labels[PUSH_ROWS];
    for (int64_t i = 0; i < PUSH_ROWS; i++) {
        ids[i] = first + PUSH_ROWS - 1 - i;
        labels[i] = ids[i] % 2;
        guesses[i] = ids[i] % 4 == 0 ? 1 : labels[i];
        for (int64_t word = 0; word < ROW_WORDS; word++)
            wide[i][word] = ids[i] * ROW_WORDS + word;
    }
    PUSH(dataset, PUSH_ROWS, COLUMN("id", MUSTER_I64, ids), COLUMN("guess", MUSTER_I64, guesses),
         COLUMN("label", MUSTER_I64, labels),
         COLUMN("wide", MUSTER_I64, wide, .ndim = 1, .shape = VALUES(int64_t, ROW_WORDS)));
}

static void verify_wide_rows(muster_result *result, int64_t rows)
{
    struct muster_batch *batch = NULL;
    for (int64_t first = 0; first < rows; first += batch->rows, muster_batch_free(batch)) {
        OK(muster_read(result, first, NULL, 0, &batch, &error));
        const int64_t *wide = batch->columns[3].data;
        for (int64_t i = 0; i < batch->rows * ROW_WORDS; i++)
            TRUE(wide[i] == first * ROW_WORDS + i);
    }
}

/* Starts `muster export` of all the rows, and returns what it writes. */
static FILE *start_export(pid_t *pid)
{
    int ends[2];
    EQUAL(pipe2(ends, O_CLOEXEC), 0);
    EQUAL(setenv("MUSTER_TOKEN", server.token, true), 0);
    *pid = spawn(
        VALUES(char *const, "bin/muster", "export", "val", "-", "--address", server.address, NULL),
        -1, ends[1]);
    close(ends[1]);
    FILE *rows = fdopen(ends[0], "r");
    TRUE(rows);
    return rows;
}

/* Takes the digits that come next, wherever they begin. */
static int64_t next_number(const char **text)
{
    while (**text && (**text < '0' || **text > '9'))
        ++*text;
    int64_t number = **text ? 0 : -1;
    while (**text >= '0' && **text <= '9')
        number = 10 * number + (*(*text)++ - '0');
    return number;
}

/* Whether a line of JSON is the row that push_wide_rows made for that id. */
static bool is_wide_row(const char *line, int64_t id)
{
    bool right = next_number(&line) == id && next_number(&line) == (id % 4 == 0 || id % 2) &&
                 next_number(&line) == id % 2;
    for (int64_t word = 0; word < ROW_WORDS; word++)
        right &= next_number(&line) == id * ROW_WORDS + word;
    return right && strcmp(line, "]}\n") == 0;
}

/* Checks every line that `muster export` writes, and its peak memory. */
static void verify_export(int64_t rows)
{
    enum { EXPORT_BYTES = 48 * MIB, ROWS_NOT_YET_WRITTEN = 1000 };
    pid_t pid;
    FILE *lines = start_export(&pid);
    char line[16 * ROW_WORDS];
    for (int64_t id = 0; id < rows; id++) {
        TRUE(fgets(line, sizeof line, lines) && is_wide_row(line, id));
        if (id == rows - ROWS_NOT_YET_WRITTEN) {
            int64_t own_peak = process_memory(pid, "VmHWM:");
            cr_log_info("the export's own peak is %.0f MiB", (double)own_peak / MIB);
            AT_MOST(own_peak, EXPORT_BYTES);
        }
    }
    EQUAL(fgetc(lines), EOF);
    fclose(lines);
    EQUAL(exit_status_of(pid), 0);
}

/* SPILL_MIB=512 SPILL_ROWS=1048576 is the full size. */
static void outgrow_memory(const char *flag, const char *value)
{
    int64_t budget = number_from_environment("SPILL_MIB", 64) * (int64_t)MIB;
    int64_t rows = number_from_environment("SPILL_ROWS", 32768);
    char memory[32];
    snprintf(memory, sizeof memory, "%ld", budget);
    server_launch(0, VALUES(char *const, "--memory", memory, flag, value, NULL));
    pthread_t watcher;
    watching = true;
    EQUAL(pthread_create(&watcher, NULL, watch_memory, NULL), 0);

    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(METRIC("accuracy(guess, label)")));
    int64_t early = 0;
    for (int64_t first = rows - PUSH_ROWS; first >= 0; first -= PUSH_ROWS) {
        push_wide_rows(dataset, first);
        if (first == rows / 2)
            early = process_memory(getpid(), "VmRSS:");
    }
    AT_MOST(process_memory(getpid(), "VmRSS:") - early, MIB);
    finish_ranks(&dataset, 1);
    muster_result *result = await_result(dataset);
    EQUAL(muster_summary(result)->rows, rows);
    EXACTLY(metric(result, "m"), .75);
    verify_wide_rows(result, rows);
    if (!SEEKS_RACES)
        verify_export(rows);

    watching = false;
    pthread_join(watcher, NULL);
    cr_log_info("%s: a peak of %.0f MiB", flag, (double)peak / MIB);
    AT_MOST(peak, budget + budget / 4);
    workers_close_all();
    server_stop();
}

Test(memory, rows_past_the_budget_spill_to_a_file_with_no_name)
{
    server_prepare();
    outgrow_memory("--spill-dir", server.directory);
}

Test(memory, rows_past_the_budget_are_read_from_the_journal)
{
    server_prepare();
    outgrow_memory(DATA_DIR);
}

SERVED_WITH(memory, an_index_that_does_not_fit_says_its_size_and_the_rows_are_kept, DATA_DIR,
            "--memory", "16m")
{
    static const uint8_t bytes[3 * MIB];
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, sizeof bytes, COLUMN("byte", MUSTER_U8, bytes));
    finish_ranks(&dataset, 1);
    FAILS(try_wait(dataset, DEADLINE_MS), MUSTER_E_NO_MEMORY, "24.0 MiB of the dataset's index");
    CONTAINS(error.message, "--memory");
    server_kill(SIGTERM);
    server_launch(server_port(), VALUES(char *const, DATA_DIR, "--memory", "32m", NULL));
    EQUAL(muster_summary(await_result(dataset))->rows, sizeof bytes);
}

/* Pushes and seals that many datasets of 4,096 rows. */
static void run_wide_passes(muster_worker *worker, int count)
{
    for (int pass = 0; pass < count; pass++) {
        static const int64_t zeros[4096];
        muster_dataset *dataset =
            open_on(worker, "val", MUSTER_OPEN_OPTIONS(METRIC("accuracy(zero, zero)")));
        PUSH(dataset, COUNT_OF(zeros), COLUMN("zero", MUSTER_I64, zeros));
        finish_ranks(&dataset, 1);
        muster_result *result = NULL;
        OK(muster_wait(dataset, DEADLINE_MS, 0, &result, &error));
        OK(try_read(result));
        muster_result_free(result);
        muster_dataset_free(dataset);
    }
}

/* A pass holds 64 KiB in rows and index. What stays of it is its result. */
static void expect_flat_memory(void)
{
    enum { PASSES = 2000, RESULT_BYTES = 4096 };
    muster_worker *worker = connect_rank(0, 1);
    run_wide_passes(worker, 50);
    int64_t memory = process_memory(server.pid, "RssAnon:");
    size_t descriptors = count_descriptors(server.pid);
    run_wide_passes(worker, PASSES);
    memory = process_memory(server.pid, "RssAnon:") - memory;
    cr_log_info("%ld bytes a pass", memory / PASSES);
    AT_MOST(memory, PASSES * RESULT_BYTES);
    AWAIT(count_descriptors(server.pid) <= descriptors);
}

SERVED_WITH(memory, passes_leave_only_their_results, "--keep", "2")
{
    expect_flat_memory();
}

SERVED_WITH(memory, journalled_passes_leave_only_their_results, DATA_DIR, "--fsync", "never")
{
    expect_flat_memory();
}
