#include "tests/durability/support.h"

#include <glob.h>
#include <stdlib.h>

void push_ids(muster_dataset *dataset, int64_t first, int64_t end, int64_t base)
{
    for (int64_t id = first; id < end; id++)
        PUSH(dataset, 1, I64("id", id), I64("value", base + id));
}

muster_dataset *run_pass(muster_worker *worker, const char *name, int64_t rows, int64_t base)
{
    muster_dataset *dataset =
        open_on(worker, name, MUSTER_OPEN_OPTIONS(METRIC("accuracy(id, id)")));
    push_ids(dataset, 0, rows, base);
    finish_ranks(&dataset, 1);
    muster_result *result = NULL;
    OK(muster_wait(dataset, DEADLINE_MS, 0, &result, &error));
    muster_result_free(result);
    return dataset;
}

void run_unheld_pass(muster_worker *worker, const char *name, int64_t rows, int64_t base)
{
    muster_dataset_free(run_pass(worker, name, rows, base));
}

muster_dataset *attach_to(const char *name, int64_t step)
{
    muster_dataset *dataset = NULL;
    OK(muster_attach(connect_with(MUSTER_OPTIONS(.reader = true)), name, step, 0, &dataset,
                     &error));
    return dataset;
}

const char *render_kept(muster_dataset *dataset, const char *column)
{
    muster_result *kept = NULL;
    OK(muster_kept(dataset, MUSTER_DEFAULT_TIMEOUT, &kept, &error));
    const char *text = muster_summary(kept)->rows ? render(kept, column) : "";
    muster_result_free(kept);
    return text;
}

int try_read(muster_result *result)
{
    struct muster_batch *batch = NULL;
    int status = muster_read(result, 0, NULL, 0, &batch, &error);
    muster_batch_free(batch);
    return status;
}

void crash_and_restart(void)
{
    server_kill(SIGKILL);
    server_restart();
}

/* Counts the data directory's files with that suffix, and gives the nth one's path. */
static size_t find_data_files(const char *suffix, size_t nth, char out[static 256])
{
    snprintf(out, 256, "%s/*.%s", server_data_dir(), suffix);
    glob_t found = {0};
    glob(out, 0, NULL, &found);
    size_t count = found.gl_pathc;
    if (nth < count)
        snprintf(out, 256, "%s", found.gl_pathv[nth]);
    globfree(&found);
    return count;
}

const char *data_file(const char *suffix, size_t nth)
{
    static char path[256];
    TRUE(find_data_files(suffix, nth, path) > nth);
    return path;
}

size_t count_data_files(const char *suffix)
{
    char path[256];
    return find_data_files(suffix, 0, path);
}

int64_t number_from_environment(const char *variable, int64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoll(text, NULL, 10) : otherwise;
}
