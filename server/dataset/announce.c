#include "server/dataset/announce.h"

#include <inttypes.h>

/* Adds a newly built result's outcome, duplicates, conflicts and timings to its job's
 * counters. */
static void count_result(struct job_context *job, const struct result_summary *summary,
                         const struct muster_summary *contents)
{
    JOB_COUNTER_ADD(job, datasets_failed, summary->code != 0);
    JOB_COUNTER_ADD(job, datasets_sealed, summary->code == 0);
    JOB_COUNTER_ADD(job, duplicates, (double)contents->duplicates);
    JOB_COUNTER_ADD(job, conflicts, (double)contents->conflicts);
    JOB_COUNTER_ADD(job, assembly_seconds, summary->assembly_seconds);
    JOB_COUNTER_ADD(job, metric_seconds, summary->metric_seconds);
}

/* Logs and counts the outcome of assembling a dataset: that it is complete or has failed, with its
 * warnings and failed metrics. */
static void announce_result(const struct dataset *dataset)
{
    const struct result_summary *summary = dataset->results.summary;
    const char *title = dataset->spec->title;
    struct muster_summary contents;
    struct codec codec = result_summary_decode(summary, &contents);
    count_result(dataset->job, summary, &contents);
    if (summary->code)
        log_about(LOG_WARNING, dataset_log_topic(dataset, "dataset_failed"), "%s",
                  summary->problem);
    else
        log_about(LOG_INFO, dataset_log_topic(dataset, "dataset_sealed"),
                  "%s is sealed: rows %" PRId64 ", duplicates %" PRId64 ", conflicts %" PRId64,
                  title, contents.rows, contents.duplicates, contents.conflicts);

    /* libworker never prints, so this may be all that a C program's user sees of these. */
    if (contents.warning[0])
        log_about(LOG_WARNING, dataset_log_topic(dataset, "dataset_warning"), "%s",
                  contents.warning);
    for (size_t i = 0; i < contents.metric_count; i++) {
        if (contents.metrics[i].status == 0)
            continue;
        JOB_COUNTER_ADD(dataset->job, metrics_failed, 1);
        log_about(LOG_WARNING, dataset_log_topic(dataset, "metric_failed"), "%s: %s", title,
                  contents.metrics[i].note);
    }
    codec_free(&codec);
}

void announce_event(const struct dataset *dataset, const struct dataset_event *event)
{
    const char *title = dataset->spec->title;
    if (event->type == EVENT_BUILT) {
        announce_result(dataset);
    } else if (event->type == EVENT_BUILD_ERROR) {
        JOB_COUNTER_ADD(dataset->job, datasets_failed, 1);
        log_about(LOG_WARNING, dataset_log_topic(dataset, "dataset_failed"), "%s",
                  dataset_failure_message(dataset));
    } else if (event->type == EVENT_LOST) {
        JOB_COUNTER_ADD(dataset->job, ranks_lost, 1);
        log_about(LOG_WARNING, log_with_rank(dataset_log_topic(dataset, "rank_lost"), event->rank),
                  "%s: rank %u %s", title, event->rank, event->text);
    } else if (event->type == EVENT_DAMAGED) {
        log_about(LOG_WARNING, dataset_log_topic(dataset, "dataset_damaged"), "%s is damaged: %s",
                  title, dataset->rows.damage);
    }
}
