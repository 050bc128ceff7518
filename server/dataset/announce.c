/* Tells the log and the counters how a dataset came out. */
#include <inttypes.h>

#include "server/dataset/result.h"

static void announce_summary(const struct dataset *dataset, const struct muster_summary *summary)
{
    const struct result_summary *outcome = dataset->outcome;
    struct stats *stats = &dataset->aggregator->stats;
    stats->datasets_sealed += !outcome->code;
    stats->datasets_failed += outcome->code != 0;
    stats->duplicates += (double)summary->duplicates;
    stats->conflicts += (double)summary->conflicts;
    stats->assembly_seconds += outcome->assembly_seconds;
    stats->metric_seconds += outcome->metric_seconds;
    if (outcome->code)
        log_about(LOG_WARNING, dataset_topic(dataset, "dataset_failed"), "%s", outcome->problem);
    else
        log_about(LOG_INFO, dataset_topic(dataset, "dataset_sealed"),
                  "%s is sealed: rows %" PRId64 ", duplicates %" PRId64 ", conflicts %" PRId64,
                  dataset->title, summary->rows, summary->duplicates, summary->conflicts);
}

void announce_outcome(const struct dataset *dataset)
{
    const struct buffer *encoded = &dataset->outcome->encoded;
    struct codec codec = codec_reader(encoded->data, encoded->size);
    struct muster_summary summary = {0};
    size_t count = 0;
    summary_codec(&codec, &summary);
    const struct muster_metric *metrics = metrics_codec(&codec, NULL, &count);
    announce_summary(dataset, &summary);

    /* libworker never prints, so this may be all that a C program's user sees of these. */
    if (summary.warning[0])
        log_about(LOG_WARNING, dataset_topic(dataset, "dataset_warning"), "%s", summary.warning);
    for (size_t i = 0; i < count; i++) {
        if (metrics[i].status == 0)
            continue;
        dataset->aggregator->stats.metrics_failed++;
        log_about(LOG_WARNING, dataset_topic(dataset, "metric_failed"), "%s: %s", dataset->title,
                  metrics[i].note);
    }
    codec_free(&codec);
}

void announce_failure(const struct dataset *dataset)
{
    dataset->aggregator->stats.datasets_failed++;
    log_about(LOG_WARNING, dataset_topic(dataset, "dataset_failed"), "%s",
              dataset->failure.message);
}
