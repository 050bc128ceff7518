#include "server/dataset/recall.h"

/* It is written under the lock. */
#define MAX_RECALLED_BYTES (4 * MIB)

void recall_record(struct dataset *dataset)
{
    const struct outcome *outcome = dataset->outcome;
    const struct buffer *encoded = &outcome->encoded;
    const struct outcome *recalled = dataset->recalled;
    bool is_news = !recalled || recalled->encoded.size != encoded->size ||
                   memcmp(recalled->encoded.data, encoded->data, encoded->size) != 0;
    outcome_unreference(dataset->recalled);
    dataset->recalled = NULL;
    if (!dataset->aggregator->journal || !is_news || encoded->size > MAX_RECALLED_BYTES)
        return;
    struct outcome_record record = {outcome->code, outcome->assembly_seconds,
                                    outcome->metric_seconds};
    struct buffer body = {0};
    buffer_append(&body, &record, sizeof record);
    buffer_append(&body, encoded->data, encoded->size);
    if (!body.failed)
        record_in_dataset(dataset, RECORD_OUTCOME, body.data, body.size, NULL);
    buffer_free(&body);
}

int recall_replay(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct outcome_record record;
    struct muster_summary summary = {0};
    size_t count = 0;
    CODEC_VALUE(body, record);
    summary_codec(body, &summary);
    metrics_codec(body, NULL, &count);
    TRY(codec_check_memory(body, error));
    if (body->failed)
        return FAIL(error, MUSTER_E_PROTOCOL, "an outcome makes no sense");

    struct outcome *outcome = outcome_new((int)record.code, summary.problem);
    if (!outcome)
        return FAIL_MEMORY(error);
    outcome->assembly_seconds = record.assembly_seconds;
    outcome->metric_seconds = record.metric_seconds;
    buffer_append(&outcome->encoded, body->in + sizeof record, body->size - sizeof record);
    outcome_unreference(dataset->recalled);
    dataset->recalled = outcome;
    return outcome->encoded.failed ? FAIL_MEMORY(error) : 0;
}
