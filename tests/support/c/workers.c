#include "tests/support/c/harness.h"

enum { MAX_KEPT = 256 };

static muster_worker *workers[MAX_KEPT];
static size_t worker_count;
static muster_result *results[MAX_KEPT];
static size_t result_count;

muster_worker *connect_with(struct muster_options *options)
{
    options->address = server.address;
    options->token = options->token ? options->token : server.token;
    options->timeout_ms = options->timeout_ms ? options->timeout_ms : DEADLINE_MS;
    TRUE(worker_count < MAX_KEPT);
    OK(muster_connect(options, &workers[worker_count], &error));
    return workers[worker_count++];
}

muster_worker *connect_rank(int rank, int world_size)
{
    return connect_with(MUSTER_OPTIONS(.rank = rank, .world_size = world_size));
}

int try_close(muster_worker *worker)
{
    for (size_t i = 0; i < worker_count; i++)
        if (workers[i] == worker)
            workers[i] = workers[--worker_count];
    return muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error);
}

void workers_close_all(void)
{
    while (result_count) {
        muster_result_free(results[--result_count]);
        results[result_count] = NULL;
    }
    while (worker_count) {
        muster_worker *worker = workers[worker_count - 1];
        OK(try_close(worker));
        workers[worker_count] = NULL;
    }
}

muster_dataset *open_on(muster_worker *worker, const char *name,
                        const struct muster_open_options *options)
{
    muster_dataset *dataset = NULL;
    OK(muster_open(worker, name, options, &dataset, &error));
    return dataset;
}

void open_ranks(muster_dataset **out, int world_size, const struct muster_open_options *options)
{
    for (int rank = 0; rank < world_size; rank++)
        out[rank] = open_on(connect_rank(rank, world_size), "val", options);
}

void finish_ranks(muster_dataset **datasets, int count)
{
    for (int rank = 0; rank < count; rank++)
        OK(muster_finish(datasets[rank], &error));
}

void flush(muster_dataset *dataset)
{
    OK(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error));
}

/* Calls muster_wait, and lists the result for workers_close_all to free. */
static int wait_and_keep(muster_dataset *dataset, int64_t timeout_ms, uint32_t flags)
{
    TRUE(result_count < MAX_KEPT);
    int status = muster_wait(dataset, timeout_ms, flags, &results[result_count], &error);
    result_count += status == 0;
    return status;
}

int try_wait(muster_dataset *dataset, int64_t timeout_ms)
{
    return wait_and_keep(dataset, timeout_ms, 0);
}

muster_result *await_result(muster_dataset *dataset)
{
    OK(try_wait(dataset, DEADLINE_MS));
    TRUE(muster_summary(results[result_count - 1])->complete);
    return results[result_count - 1];
}

muster_result *await_partial(muster_dataset *dataset)
{
    OK(wait_and_keep(dataset, DEADLINE_MS, MUSTER_PARTIAL));
    return results[result_count - 1];
}

muster_result *partial_result_now(muster_dataset *dataset)
{
    OK(wait_and_keep(dataset, 0, MUSTER_PARTIAL));
    return results[result_count - 1];
}

double metric(const muster_result *result, const char *name)
{
    const struct muster_metric *found = NULL;
    OK(muster_metric(result, name, &found, &error));
    return found->value;
}

struct muster_stats stats_of(muster_worker *worker)
{
    struct muster_stats stats = {.struct_size = sizeof stats};
    OK(muster_stats(worker, &stats, &error));
    return stats;
}
