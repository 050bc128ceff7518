/* What loading UCX does to the program that hosts it. Each test is a process of its own. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/c/stream.h"

static const int signals[] = {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV, SIGALRM, SIGPIPE};
static const char *const functions[] = {"mmap", "munmap", "mremap", "madvise", "brk", "shmat"};

struct snapshot {
    void (*handlers[COUNT_OF(signals)])(int);
    uint8_t code[COUNT_OF(functions)][16];
};

/* Records the state of the process that loading UCX must not change. */
static struct snapshot take_snapshot(void)
{
    struct snapshot snapshot;
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        EQUAL(sigaction(signals[i], NULL, &action), 0);
        snapshot.handlers[i] = action.sa_handler;
    }
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        memcpy(snapshot.code[i], dlsym(libc, functions[i]), sizeof snapshot.code[i]);
    return snapshot;
}

static bool is_ucx_loaded(void)
{
    return dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD) != NULL;
}

static void load_ucx_by_pushing(void)
{
    TRUE(!is_ucx_loaded());
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .transport = "ucx"));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    stream_push(dataset, 0, 100000);
    finish_ranks(&dataset, 1);
    EQUAL(muster_summary(await_result(dataset))->rows, 1);
    TRUE(is_ucx_loaded());
}

SERVED(loading, signal_handlers_libc_and_the_environment_are_left_alone, LONG_LEASE)
{
    struct snapshot before = take_snapshot();
    char **environment = environ;
    load_ucx_by_pushing();
    struct snapshot after = take_snapshot();
    TRUE(memcmp(before.handlers, after.handlers, sizeof before.handlers) == 0);
    TRUE(memcmp(before.code, after.code, sizeof before.code) == 0);
    TRUE(environ == environment && !getenv("UCX_MEM_EVENTS"));
}

SERVED(loading, the_users_own_settings_prevail, LONG_LEASE)
{
    setenv("UCX_DEBUG_SIGNO", "HUP", 1);
    setenv("UCX_HANDLE_ERRORS", "bt", 1);
    struct snapshot before = take_snapshot();
    load_ucx_by_pushing();
    struct snapshot after = take_snapshot();
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        EQUAL(before.handlers[i] != after.handlers[i],
              signals[i] != SIGALRM && signals[i] != SIGPIPE);
}

SERVED(loading, the_release_under_test_is_the_one_that_is_loaded, LONG_LEASE)
{
    load_ucx_by_pushing();
    const char *(*version)(void);
    *(void **)&version =
        dlsym(dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD), "ucp_get_version_string");
    const char *other_release = getenv("MUSTER_TEST_UCX");
    CONTAINS(version(), other_release ? other_release : BUILT_WITH_UCX);
}

SERVED(loading, a_device_that_is_not_there_is_named, LONG_LEASE)
{
    setenv("UCX_NET_DEVICES", "absent0", 1);
    muster_worker *worker;
    FAILS(muster_connect(
              MUSTER_OPTIONS(.address = server.address, .token = server.token, .transport = "ucx"),
              &worker, &error),
          MUSTER_E_UNSUPPORTED, "UCX cannot start on absent0");
}

SERVED(loading, a_forked_child_is_told_why_it_cannot_use_ucx, LONG_LEASE)
{
    load_ucx_by_pushing();
    pid_t child = fork();
    if (child == 0) {
        muster_worker *worker;
        int status = muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                                   .transport = "ucx", .launch = "child", .rank = 1,
                                                   .world_size = 2),
                                    &worker, &error);
        _exit(status == MUSTER_E_UNSUPPORTED && strstr(error.message, "with spawn") ? 0 : 1);
    }
    EQUAL(exit_status_of(child), 0);
}

/* UCX warns of a buffer that was not given back when its worker is destroyed. */
Test(loading, the_aggregator_gives_every_buffer_back)
{
    char path[] = "/tmp/muster-ucx-XXXXXX";
    int file = mkstemp(path);
    TRUE(file >= 0 && !setenv("UCX_LOG_FILE", path, 1) && !setenv("UCX_LOG_LEVEL", "diag", 1));
    server_start(LONG_LEASE, 0);
    TRUE(!unsetenv("UCX_LOG_FILE") && !unsetenv("UCX_LOG_LEVEL"));
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .transport = "ucx"));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    stream_push(dataset, 0, 10);
    finish_ranks(&dataset, 1);
    workers_close_all();
    server_stop();
    static char log[65536];
    TRUE(read(file, log, sizeof log - 1) > 0 && close(file) == 0 && unlink(path) == 0);
    TRUE(!strstr(log, "not returned"));
}
