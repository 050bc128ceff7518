/* Real processes for tests: an aggregator, workers in the test itself, and scripted ranks that can
 * be killed. Every helper fails the test unless its name says that it only tries.
 *
 * MUSTER_TRANSPORT chooses the transport, and MUSTER_TEST_HOST the address to listen on. */
#ifndef TESTS_SUPPORT_C_HARNESS_H
#define TESTS_SUPPORT_C_HARNESS_H

#include <muster/worker.h>
#include <stdio.h>
#include <sys/types.h>

#include "tests/support/c/expect.h"

/* Far longer than anything takes, even under emulation. A test that reaches it has hung. */
enum { DEADLINE_MS = 120 * 1000 };

struct server {
    pid_t pid;
    char directory[64];
    char address[128];
    char token[128];
    const char *flags[24]; /* those of the last start, except --listen */
};

extern struct server server;

/* A test with an aggregator of its own, which must then exit cleanly, having leaked nothing. */
#define SERVED(suite, name, lease) SERVED_WITH(suite, name, "--lease", lease)

/* As SERVED, with any flags. DATA_DIR stands for a flag and its value. */
#define SERVED_WITH(suite, name, ...)                                                              \
    static void suite##_##name##_body(void);                                                       \
    Test(suite, name)                                                                              \
    {                                                                                              \
        server_prepare();                                                                          \
        server_launch(0, VALUES(char *const, __VA_ARGS__, NULL));                                  \
        suite##_##name##_body();                                                                   \
        workers_close_all();                                                                       \
        server_stop();                                                                             \
    }                                                                                              \
    static void suite##_##name##_body(void)

#define DATA_DIR "--data-dir", server_data_dir()
#define LONG_LEASE "120"
#define EVERY_TRANSPORT "local,verbs,ucx,tcp"

/* Starts the aggregator, and waits until it serves. A `port` of 0 picks one. */
void server_start(const char *lease, int port);

/* Sends SIGTERM, requires a clean exit with no leak, and removes the aggregator's files. */
void server_stop(void);
int server_port(void);

/* The first step of server_start: makes the aggregator's directory and secret. */
void server_prepare(void);

/* The second step: starts the process. `flags` ends in NULL. The default lease is LONG_LEASE, and
 * there is no journal unless they have --data-dir. */
void server_launch(int port, const char *const *flags);

/* The paths of the aggregator's data directory and log. */
const char *server_data_dir(void);
const char *server_log(void);

/* Whether a line of the aggregator's log has that text. */
bool log_has(const char *text);

/* Ends the aggregator with a signal, and waits for its exit. */
void server_kill(int signal);

/* Sends a child process SIGSTOP, and waits until all of its threads have stopped. */
void pause_process(pid_t child);

/* Starts the aggregator again, on the same port and with the same flags. */
void server_restart(void);

/* Runs `muster rm` for the aggregator's own job, and returns its exit status. */
#define REMOVE(...) remove_datasets(VALUES(char *const, __VA_ARGS__, NULL))
int remove_datasets(const char *const *arguments);

/* The token of another job on the same aggregator. */
const char *token_for(const char *job);

/* Starts a program from the build directory. It dies with the test. Descriptors may be -1. */
pid_t spawn(const char *const *argv, int input, int output);

/* Waits for a child, and returns its status as a shell would. */
int exit_status_of(pid_t pid);

/* Polls until the condition holds. The test fails after DEADLINE_MS. */
#define AWAIT(condition)                                                                           \
    for (int64_t give_up_at_ = clock_ms() + DEADLINE_MS; !(condition);)                            \
    sleep_before_retry(give_up_at_, #condition)

/* One step of AWAIT: sleeps briefly, or fails the test if `give_up_at` has passed. */
void sleep_before_retry(int64_t give_up_at, const char *condition);

/* Connects a worker to the aggregator. It is closed when the test ends. */
muster_worker *connect_with(struct muster_options *options);
muster_worker *connect_rank(int rank, int world_size);

/* Opens a dataset. `options` may be NULL. */
muster_dataset *open_on(muster_worker *worker, const char *name,
                        const struct muster_open_options *options);

/* Waits for the complete result. It is freed when the test ends, as are those of the next two. */
muster_result *await_result(muster_dataset *dataset);

/* Waits until no rank can add rows, and accepts an incomplete result. */
muster_result *await_partial(muster_dataset *dataset);

/* The result of the rows so far, with no wait for other ranks. */
muster_result *partial_result_now(muster_dataset *dataset);

/* Closes a worker before the test ends, and returns muster_close's status. */
int try_close(muster_worker *worker);

/* Frees every result and closes every worker that these functions made. */
void workers_close_all(void);

/* Connects `world_size` ranks, each of which opens "val". */
void open_ranks(muster_dataset **out, int world_size, const struct muster_open_options *options);
void finish_ranks(muster_dataset **datasets, int count);
void flush(muster_dataset *dataset);

/* Returns muster_wait's status. */
int try_wait(muster_dataset *dataset, int64_t timeout_ms);

/* The value of a result's metric. */
double metric(const muster_result *result, const char *name);
struct muster_stats stats_of(muster_worker *worker);

/* A column's values as text, such as `[5,6] null "text"`, or whole rows if `name` is NULL. It reads
 * the Arrow stream. The text lasts until the next call. */
const char *render(muster_result *result, const char *name);

#define VALUES(type, ...) ((const type[]){__VA_ARGS__})
#define I64(name, ...) ((struct muster_column){name, MUSTER_I64, VALUES(int64_t, __VA_ARGS__)})
#define F32(name, ...) ((struct muster_column){name, MUSTER_F32, VALUES(float, __VA_ARGS__)})
#define F64(name, ...) ((struct muster_column){name, MUSTER_F64, VALUES(double, __VA_ARGS__)})
#define BOOL(name, ...) ((struct muster_column){name, MUSTER_BOOL, VALUES(uint8_t, __VA_ARGS__)})
#define TEXT(name, bytes, ...)                                                                     \
    ((struct muster_column){name, MUSTER_TEXT, bytes, .offsets = VALUES(int64_t, 0, __VA_ARGS__)})
#define COLUMN(...) ((struct muster_column){__VA_ARGS__})

#define TRY_PUSH(dataset, rows, ...)                                                               \
    muster_push(dataset, rows, VALUES(struct muster_column, __VA_ARGS__),                          \
                COUNT_OF(VALUES(struct muster_column, __VA_ARGS__)), NULL, &error)
#define PUSH(dataset, rows, ...) OK(TRY_PUSH(dataset, rows, __VA_ARGS__))

#define METRIC(expression)                                                                         \
    .metrics = &(struct muster_metric_spec){"m", expression}, .metric_count = 1
#define KEY(...)                                                                                   \
    .key = VALUES(char *const, __VA_ARGS__), .key_count = COUNT_OF(VALUES(char *const, __VA_ARGS__))

/* A rank in a process of its own, which runs the commands in tests/support/c/scripted_rank.c. */
struct scripted_rank {
    pid_t pid;
    FILE *commands;
    FILE *answers;
};

/* Starts the process, which has not yet connected. `launch` may be NULL. */
struct scripted_rank scripted_rank_start(int rank, int world_size, const char *launch);

/* Runs commands, separated by ";", up to the first that fails. Returns that one's status. */
int scripted_rank_try(struct scripted_rank *scripted, const char *commands);
void scripted_rank_kill(struct scripted_rank *scripted);

#endif
