#include <stdlib.h>
#include <unistd.h>

#include "tests/support/c/stream.h"

struct resources {
    size_t descriptors;
    size_t rings;
    long pinned_kib;
    long rdma_objects;
};

/* The kernel's own count of queue pairs, registrations, queues, domains and connection ids:
 * those of Muster's threads, and of threads that have ended. No other test may be running. */
static long count_rdma_objects(void)
{
    const char *transport = getenv("MUSTER_TRANSPORT");
    if (!transport || strcmp(transport, "verbs") != 0)
        return 0;
    const char *command = "for kind in qp mr cq pd cm_id; do rdma resource show $kind; done | "
                          "grep -cvP 'comm (?!muster-)'";
    FILE *output = popen(command, "re"); // NOLINT(cert-env33-c): the command is our own
    char line[32];
    TRUE(output && fgets(line, sizeof line, output));
    pclose(output);
    return strtol(line, NULL, 10);
}

/* Adds a process's descriptors, rings and pinned memory to the counts. */
static void add_process(struct resources *resources, pid_t pid)
{
    resources->descriptors += count_descriptors(pid);
    static const char *const files[] = {"status", "maps"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char line[512];
        snprintf(line, sizeof line, "/proc/%d/%s", pid, files[i]);
        FILE *file = fopen(line, "re");
        TRUE(file);
        while (fgets(line, sizeof line, file)) {
            resources->rings += strstr(line, "muster-ring") != NULL;
            if (strncmp(line, "VmPin:", 6) == 0)
                resources->pinned_kib += strtol(line + 6, NULL, 10);
        }
        fclose(file);
    }
}

/* What this process and the aggregator hold together. */
static struct resources count_resources(void)
{
    struct resources resources = {.rdma_objects = count_rdma_objects()};
    add_process(&resources, getpid());
    add_process(&resources, server.pid);
    return resources;
}

/* Whether every ring is gone, and no other count is above what it was. */
static bool holds_no_more_than(struct resources before)
{
    struct resources now = count_resources();
    return now.descriptors <= before.descriptors && now.rings == 0 &&
           now.pinned_kib <= before.pinned_kib && now.rdma_objects <= before.rdma_objects;
}

static muster_worker *connect_and_push(void)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 64, .ring_size = 1 << 16));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.ranks = 1));
    PUSH(dataset, 1, I64("id", 0));
    finish_ranks(&dataset, 1);
    return worker;
}

/* Without --keep, the spill file would stay open for the rows of the older passes. */
SERVED_WITH(transport, many_connections_leak_nothing, "--keep", "2")
{
    /* The first one loads libraries, which keep a device open. */
    OK(try_close(connect_and_push()));
    struct resources before = count_resources();

    muster_worker *worker = connect_and_push();
    struct resources connected = count_resources();
    TRUE(connected.descriptors > before.descriptors && connected.rings > 0);
    /* Two queue pairs, queues and domains, five regions, and the two ids of rdma_cm. */
    long objects = getenv("MUSTER_RDMA_CM") ? 13 : 11;
    if (strcmp(stats_of(worker).transport, "verbs") == 0)
        TRUE(connected.rdma_objects >= before.rdma_objects + objects &&
             connected.pinned_kib > before.pinned_kib);
    OK(try_close(worker));

    const char *rounds = getenv("LEAK_ROUNDS");
    for (long left = rounds ? strtol(rounds, NULL, 10) : 200; left > 0; left--)
        OK(try_close(connect_and_push()));
    AWAIT(holds_no_more_than(before));
}
