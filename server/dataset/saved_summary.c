#include "server/dataset/saved_summary.h"

/* It is written under the lock. */
#define MAX_RECALLED_BYTES (4 * MIB)

void saved_summary_write(struct dataset *dataset)
{
    const struct result_summary *outcome = dataset->outcome;
    const struct buffer *encoded = &outcome->encoded;
    const struct result_summary *saved_summary = dataset->saved_summary;
    bool is_news = !saved_summary || saved_summary->encoded.size != encoded->size ||
                   memcmp(saved_summary->encoded.data, encoded->data, encoded->size) != 0;
    result_summary_unreference(dataset->saved_summary);
    dataset->saved_summary = NULL;
    if (!dataset->aggregator->journal || !is_news || encoded->size > MAX_RECALLED_BYTES)
        return;
    struct summary_record record = {outcome->code, outcome->assembly_seconds,
                                    outcome->metric_seconds};
    struct buffer body = {0};
    buffer_append(&body, &record, sizeof record);
    buffer_append(&body, encoded->data, encoded->size);
    if (!body.failed)
        record_in_dataset(dataset, RECORD_SUMMARY, body.data, body.size, NULL);
    buffer_free(&body);
}

int saved_summary_replay(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct summary_record record;
    struct muster_summary summary = {0};
    size_t count = 0;
    CODEC_VALUE(body, record);
    summary_codec(body, &summary);
    metrics_codec(body, NULL, &count);
    TRY(codec_check_memory(body, error));
    if (body->failed)
        return FAIL(error, MUSTER_E_PROTOCOL, "an outcome makes no sense");

    struct result_summary *outcome = result_summary_new((int)record.code, summary.problem);
    if (!outcome)
        return FAIL_MEMORY(error);
    outcome->assembly_seconds = record.assembly_seconds;
    outcome->metric_seconds = record.metric_seconds;
    buffer_append(&outcome->encoded, body->in + sizeof record, body->size - sizeof record);
    result_summary_unreference(dataset->saved_summary);
    dataset->saved_summary = outcome;
    return outcome->encoded.failed ? FAIL_MEMORY(error) : 0;
}
