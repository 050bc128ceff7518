/* The flags that say where rows lie, for how long, and how many. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "server/cli/cli.h"
#include "server/cli/slurm_memory.h"
#include "server/runtime/process_limits.h"

#define MAX_SIZE ((uint64_t)1 << 60)

enum { DEFAULT_SYNC_MS = 1000, DEFAULT_KEEP = 2, DEFAULT_EXPIRE_MS = 24 * 3600 * 1000 };

/* Bounds an embedded aggregator whose program gives each epoch a new name. */
enum { EMBEDDED_MAX_UNHELD = 64 };

void storage_describe_flags(struct storage_flags *storage, struct flag out[static STORAGE_FLAGS])
{
    const struct flag flags[STORAGE_FLAGS] = {
        {"--data-dir", "DIR", "journal everything there, and recover it at the start",
         &storage->data_dir},
        {"--fsync", "WHEN", "what a power cut may cost: always, never, or a time (1s)",
         &storage->fsync},
        {"--memory", "SIZE", "for rows, indexes and metrics (half of what is allowed)",
         &storage->memory},
        {"--spill-dir", "DIR", "for rows past that ($TMPDIR or /var/tmp); serve journals there",
         &storage->spill_dir},
        {"--keep", "N", "of each name, keep N in memory; with no journal, drop the unheld rest",
         &storage->keep},
        {"--retain", "TIME", "remove a dataset this long after it ends (never)", &storage->retain},
        {"--expire", "TIME", "remove a job this long after it ends (never)", &storage->expire},
        {"--job-bytes", "SIZE", "the rows that one job may hold (any)", &storage->job_bytes},
        {"--job-datasets", "N", "the datasets that one job may have (100000)",
         &storage->job_datasets},
        {"--job-connections", "N", "the workers and readers that one job may have (131072)",
         &storage->job_connections},
    };
    for (size_t i = 0; i < STORAGE_FLAGS; i++)
        out[i] = flags[i];
}

/* Whether a setting is that word, whatever its case and the blanks around it. */
static bool is_word(const char *text, const char *word)
{
    char trimmed[16];
    return setting_trim(text, "", trimmed, sizeof trimmed, NULL) == 0 &&
           strcasecmp(trimmed, word) == 0;
}

/* Parses a setting that is a positive count or "all", which gives 0. Leaves `out` alone if `text`
 * is NULL. `source` is the setting's name, for errors. */
static int parse_count_or_all(const char *text, const char *source, uint64_t *out,
                              struct muster_error *error)
{
    int64_t count = 0;
    if (text && !is_word(text, "all"))
        TRY(setting_integer(text, source, 1, INT32_MAX, &count, error));
    *out = text ? (uint64_t)count : *out;
    return 0;
}

/* Parses a setting that is a duration or "never", which gives 0. Leaves `out_ms` alone if `text` is
 * NULL. `source` is the setting's name, for errors. */
static int parse_time_or_never(const char *text, const char *source, int64_t *out_ms,
                               struct muster_error *error)
{
    if (text && !is_word(text, "never"))
        return setting_duration(text, source, 1, out_ms, error);
    *out_ms = text ? 0 : *out_ms;
    return 0;
}

/* Sets when the journal is synced to disk, from the value of --fsync, which may be NULL. */
static int configure_sync(const char *text, struct service_config *config,
                          struct muster_error *error)
{
    config->sync_ms = DEFAULT_SYNC_MS;
    if (text && is_word(text, "always")) {
        config->sync_mode = SYNC_ALWAYS;
        return 0;
    }
    if (parse_time_or_never(text, "--fsync", &config->sync_ms, NULL) != 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "--fsync must be always, never, or a time such as 1s, not \"%s\"", text);
    config->sync_mode = config->sync_ms ? SYNC_PERIODIC : SYNC_NEVER;
    return 0;
}

static bool has_journal(const struct storage_flags *storage)
{
    return storage->data_dir || storage->has_default_journal;
}

/* Checks that the flags about the disk agree, and sets the data and spill directories and the sync
 * mode. */
static int configure_disk(const struct storage_flags *storage, struct service_config *config,
                          struct muster_error *error)
{
    if (!has_journal(storage) && storage->fsync)
        return FAIL(error, MUSTER_E_INVALID, "--fsync needs a --data-dir to sync");
    if (storage->data_dir && storage->spill_dir)
        return FAIL(error, MUSTER_E_INVALID, "rows spill to --data-dir, so leave out --spill-dir");
    if (storage->spill_dir && access(storage->spill_dir, W_OK | X_OK) != 0)
        return FAIL_ERRNO(error, "cannot use %s as --spill-dir", storage->spill_dir);
    config->spill_dir = storage->spill_dir;
    config->data_dir = storage->data_dir;
    return configure_sync(storage->fsync, config, error);
}

int storage_configure(const struct storage_flags *storage, struct service_config *config,
                      struct muster_error *error)
{
    TRY(configure_disk(storage, config, error));
    uint64_t of_process = process_memory_limit("");
    uint64_t of_job = slurm_memory_limit();
    config->memory = MIN(of_process / 2, MAX(of_job / 2, MIN_MEMORY_BYTES));
    if (storage->memory)
        TRY(setting_size(storage->memory, config->embedded ? "MUSTER_MEMORY" : "--memory",
                         MIN_MEMORY_BYTES, MAX_SIZE, &config->memory, error));

    struct policy *policy = &config->policy;
    *policy = (struct policy){.max_in_memory = DEFAULT_KEEP,
                              .expire_ms = DEFAULT_EXPIRE_MS,
                              .job_datasets = DEFAULT_JOB_DATASETS,
                              .job_connections = DEFAULT_JOB_CONNECTIONS};
    TRY(parse_count_or_all(storage->keep, config->embedded ? "MUSTER_KEEP" : "--keep",
                           &policy->max_in_memory, error));
    if (!has_journal(storage)) {
        /* An aggregator of one run ends with it, so nobody comes later for what no rank holds. */
        policy->drops_rows = policy->max_in_memory && (storage->keep || config->run_id);
        policy->max_in_memory = policy->max_in_memory ? policy->max_in_memory : DEFAULT_KEEP;
        policy->max_unheld = config->embedded && !storage->keep ? EMBEDDED_MAX_UNHELD : 0;
    }
    policy->expiry_removes_datasets = storage->expire != NULL;
    TRY(parse_time_or_never(storage->retain, "--retain", &policy->retain_ms, error));
    TRY(parse_time_or_never(storage->expire, "--expire", &policy->expire_ms, error));
    if (storage->job_bytes)
        TRY(setting_size(storage->job_bytes, "--job-bytes", 1, MAX_SIZE, &policy->job_bytes,
                         error));
    TRY(parse_count_or_all(storage->job_datasets, "--job-datasets", &policy->job_datasets, error));
    return parse_count_or_all(storage->job_connections, "--job-connections",
                              &policy->job_connections, error);
}
