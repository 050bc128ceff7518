/* Real processes for tests: an aggregator, workers in the test itself, and puppets that can be
 * killed. Every helper fails the test unless its name says that it only tries.
 *
 * MUSTER_TRANSPORT chooses the transport, and MUSTER_TEST_HOST the address to listen on. */
#ifndef TESTS_SUPPORT_C_HARNESS_H
#define TESTS_SUPPORT_C_HARNESS_H

#include <muster/worker.h>
#include <stdio.h>
#include <sys/types.h>

#include "tests/support/c/expect.h"

/* Far longer than anything takes, even under emulation. A test that reaches it has hung. */
enum { PATIENCE_MS = 120 * 1000 };

struct server {
    pid_t pid;
    char directory[64];
    char address[128];
    char token[128];
    const char *flags[24]; /* of its last start, but for the address */
};

extern struct server server;

/* A test with an aggregator of its own, which must then exit cleanly, having leaked nothing. */
#define SERVED(suite, name, lease) SERVED_WITH(suite, name, "--lease", lease)

/* The same with any flags, of which DATA_DIR is a pair. */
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

/* A `port` of 0 picks one. */
void server_start(const char *lease, int port);
void server_stop(void);
int server_port(void);

/* The steps of server_start. The flags end in NULL, and the lease is long unless they say not. */
void server_prepare(void);
void server_launch(int port, const char *const *flags);
const char *server_data_dir(void);
const char *server_log(void);

/* Ends it with a signal, and starts it again on the same port with the same flags. */
void server_kill(int signal);
void server_revive(void);

/* Runs `muster rm` for the aggregator's own job, and returns its exit status. */
#define REMOVE(...) remove_datasets(VALUES(char *const, __VA_ARGS__, NULL))
int remove_datasets(const char *const *arguments);

/* The token of another job on the same aggregator. */
const char *token_for(const char *job);

/* Starts a program from the build directory. It dies with the test. Descriptors may be -1. */
pid_t spawn(const char *const *argv, int input, int output);
int exit_status_of(pid_t pid);

/* Polls, since other processes give no signal. */
#define AWAIT(condition)                                                                           \
    for (int64_t give_up_at_ = clock_ms() + PATIENCE_MS; !(condition);)                            \
    await_tick(give_up_at_, #condition)
void await_tick(int64_t give_up_at, const char *condition);

/* The harness closes these workers, and frees these results, when the test ends. */
muster_worker *connect_with(struct muster_options *options);
muster_worker *connect_rank(int rank, int world_size);
muster_dataset *open_on(muster_worker *worker, const char *name,
                        const struct muster_open_options *options);
muster_result *await_result(muster_dataset *dataset);
muster_result *await_partial(muster_dataset *dataset);
muster_result *peek(muster_dataset *dataset);
int try_close(muster_worker *worker);
void workers_close_all(void);

/* Connects `world_size` ranks, each of which opens "val". */
void open_ranks(muster_dataset **out, int world_size, const struct muster_open_options *options);
void finish_ranks(muster_dataset **datasets, int count);
void flush(muster_dataset *dataset);

int try_wait(muster_dataset *dataset, int64_t timeout_ms);
double metric(const muster_result *result, const char *name);
struct muster_stats stats_of(muster_worker *worker);

/* One column through the Arrow stream, or all if `name` is NULL, as in `[5,6] null "text"`. */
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

/* A rank in a process of its own, which obeys the commands in tests/support/c/puppet.c. */
struct puppet {
    pid_t pid;
    FILE *commands;
    FILE *answers;
};

/* `launch` may be NULL. It has not connected yet. */
struct puppet puppet_start(int rank, int world_size, const char *launch);

/* Runs commands, separated by ";", up to the first that fails. */
int puppet_try(struct puppet *puppet, const char *commands);
void puppet_kill(struct puppet *puppet);

#endif
