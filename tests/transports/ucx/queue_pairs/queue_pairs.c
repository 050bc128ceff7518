/* What UCX makes of Muster's settings for RDMA, as seen in the RC queue pairs that it connects.
 * These need MUSTER_TRANSPORT=ucx, and MUSTER_TEST_HOST on a Soft-RoCE device. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "tests/support/c/stream.h"

static struct ibv_ah_attr path;
static int timeout = -1;

/* Takes the place of libibverbs's function, to record this process's last path and timeout. */
__attribute__((visibility("default"))) int ibv_modify_qp(struct ibv_qp *qp,
                                                         struct ibv_qp_attr *attr, int attr_mask)
{
    if (attr_mask & IBV_QP_AV)
        path = attr->ah_attr;
    if (attr_mask & IBV_QP_TIMEOUT)
        timeout = attr->timeout;
    int (*real)(struct ibv_qp *, struct ibv_qp_attr *, int);
    *(void **)&real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), "ibv_modify_qp");
    return real(qp, attr, attr_mask);
}

/* Has a row stored over ucx, with those "NAME=VALUE" in the environment of both ends. */
static void push_with(const char *const *variables)
{
    if (!getenv("SOFTROCE_VM"))
        SKIP("no hardware: on a NIC, UCX may connect its queue pairs without ibv_modify_qp");
    for (; *variables; variables++)
        EQUAL(putenv((char *)*variables), 0);
    server_start(LONG_LEASE, 0);
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    stream_push(dataset, 0, 100000);
    flush(dataset);
    SAME_TEXT(stats_of(worker).nic, getenv("UCX_NET_DEVICES"));
    workers_close_all();
    server_stop();
}

Test(queue_pairs, have_musters_settings_and_nccls)
{
    push_with(VALUES(char *const, "MUSTER_IB_TC=40", "NCCL_IB_SL=5", "NCCL_IB_TIMEOUT=21",
                     "MUSTER_IB_GID_INDEX=0", NULL));
    EQUAL(path.grh.traffic_class, 40);
    EQUAL(path.sl, 5);
    EQUAL(timeout, 21);
    EQUAL(path.grh.sgid_index, 0);
}

Test(queue_pairs, have_ucxs_own_settings_before_those)
{
    push_with(VALUES(char *const, "MUSTER_IB_TC=40", "UCX_IB_TRAFFIC_CLASS=16", "MUSTER_IB_SL=5",
                     "UCX_RC_VERBS_SL=2", "MUSTER_IB_TIMEOUT=0", NULL));
    EQUAL(path.grh.traffic_class, 16);
    EQUAL(path.sl, 2);
    EQUAL(timeout, 0);
    EQUAL(path.grh.sgid_index, 1);
}

Test(queue_pairs, too_little_locked_memory_is_an_error_with_its_cure)
{
    server_start(LONG_LEASE, 0);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}), 0);
    EQUAL(syscall(SYS_capset, &header, none), 0);
    muster_worker *worker;
    FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token), &worker,
                         &error),
          MUSTER_E_UNSUPPORTED, "UCX needs 48 MiB of locked memory");
    server_stop();
}
