/* What is particular to verbs. These need a real device, and MUSTER_TRANSPORT=verbs. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "tests/support/c/stream.h"

static struct ibv_qp *_Atomic newest_queue_pair;

/* Sees the library's queue pairs go by, so that a test can break one. */
__attribute__((visibility("default"))) struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    __typeof__(ibv_create_qp) *real;
    *(void **)&real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_qp");
    struct ibv_qp *pair = real(pd, qp_init_attr);
    newest_queue_pair = pair;
    return pair;
}

static size_t large_size(int64_t serial)
{
    return 300 * KIB + (size_t)serial;
}

SERVED(verbs, a_queue_pair_that_fails_in_mid_stream_is_replaced, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    uint64_t cuts = 0;
    for (int64_t serial = 0; serial < 60; serial++) {
        stream_push(dataset, serial, large_size(serial));
        if (serial % 12 == 6) {
            struct ibv_qp_attr failed = {.qp_state = IBV_QPS_ERR};
            EQUAL(ibv_modify_qp(newest_queue_pair, &failed, IBV_QP_STATE), 0);
            cuts++;
            AWAIT(stats_of(worker).reconnects == cuts);
        }
    }
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 60, large_size);
}

SERVED(verbs, the_smallest_window_carries_pushes_far_larger_than_it, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, MAX_WORLD_SIZE), "val",
                                      MUSTER_OPEN_OPTIONS(.no_key = true, .ranks = 1));
    for (int64_t serial = 0; serial < 20; serial++)
        stream_push(dataset, serial, large_size(serial));
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 20, large_size);
}

/* Whether the ring is mapped, as the kernel lists it, and left out of forked children. */
static bool is_ring_kept_from_children(void)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    TRUE(maps);
    char line[512];
    bool is_ring = false;
    while (fgets(line, sizeof line, maps) && !(is_ring && strncmp(line, "VmFlags:", 8) == 0))
        is_ring |= strstr(line, "muster-ring") != NULL;
    bool is_kept = is_ring && strstr(line, " dc");
    fclose(maps);
    return is_kept;
}

SERVED(verbs, the_ring_stays_valid_while_forked_children_live, LONG_LEASE)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    TRUE(is_ring_kept_from_children());
    int alive[2];
    EQUAL(pipe(alive), 0);
    pid_t children[4];
    for (int64_t serial = 0; serial < 20; serial++) {
        stream_push(dataset, serial, large_size(serial));
        if (serial % 5 == 0 && (children[serial / 5] = fork()) == 0) {
            close(alive[1]);
            _exit((int)read(alive[0], &serial, 1));
        }
    }
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 20, large_size);
    EQUAL(stats_of(worker).reconnects, 0);
    close(alive[1]);
    for (size_t i = 0; i < COUNT_OF(children); i++)
        EQUAL(exit_status_of(children[i]), 0);
}

/* Threads that start later inherit both. */
static void limit_locked_memory(rlim_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), 0);
    EQUAL(syscall(SYS_capset, &header, none), 0);
}

SERVED(verbs, the_ring_shrinks_to_what_can_be_pinned, LONG_LEASE)
{
    limit_locked_memory(3 * MIB);
    muster_worker *worker = connect_rank(0, 1);
    EQUAL(stats_of(worker).ring_size, 2 * MIB);
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    for (int64_t serial = 0; serial < 20; serial++)
        stream_push(dataset, serial, large_size(serial));
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 20, large_size);
}

SERVED(verbs, too_little_locked_memory_is_an_error_with_its_cure, LONG_LEASE)
{
    limit_locked_memory(32 * KIB);
    muster_worker *worker;
    FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token), &worker,
                         &error),
          MUSTER_E_UNSUPPORTED, "ulimit -l");
}
