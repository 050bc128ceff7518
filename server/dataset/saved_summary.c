#include "server/dataset/saved_summary.h"

/* A larger summary is not journalled, because the write is made under the lock. */
#define MAX_SAVED_SUMMARY_BYTES (4 * MIB)

static struct buffer encode_summary_record(const struct result_summary *summary)
{
    struct summary_record record = {summary->code, summary->assembly_seconds,
                                    summary->metric_seconds};
    struct codec reader = codec_reader(summary->encoded.data, summary->encoded.size);
    summary_codec(&reader, &record.summary);
    record.summary.metrics = metrics_codec(&reader, NULL, &record.summary.metric_count);
    struct buffer body = {.failed = reader.failed};
    struct codec writer = codec_writer(&body);
    summary_record_codec(&writer, &record);
    codec_free(&reader);
    return body;
}

/* Compares what the journal would hold of each, apart from the timings. */
static bool summaries_agree(const struct result_summary *a, const struct result_summary *b)
{
    const size_t skipped = offsetof(struct summary_record, summary);
    struct buffer first = encode_summary_record(a);
    struct buffer second = encode_summary_record(b);
    bool agree = !first.failed && !second.failed && first.size == second.size &&
                 memcmp(first.data + skipped, second.data + skipped, first.size - skipped) == 0;
    buffer_free(&first);
    buffer_free(&second);
    return agree;
}

void saved_summary_write(struct dataset *dataset)
{
    const struct buffer *encoded = &dataset->outcome->encoded;
    const struct result_summary *saved = dataset->saved_summary;
    bool differs = !saved || !summaries_agree(saved, dataset->outcome);
    result_summary_unreference(dataset->saved_summary);
    dataset->saved_summary = NULL;
    if (!dataset->aggregator->journal || !differs || encoded->size > MAX_SAVED_SUMMARY_BYTES)
        return;
    struct buffer body = encode_summary_record(dataset->outcome);
    if (!body.failed)
        record_in_dataset(dataset, RECORD_SUMMARY, body.data, body.size, NULL);
    buffer_free(&body);
}

int saved_summary_replay(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct summary_record record = {0};
    summary_record_codec(body, &record);
    TRY(codec_check_memory(body, error));
    if (body->failed)
        return FAIL(error, MUSTER_E_PROTOCOL, "an outcome makes no sense");

    struct result_summary *summary = result_summary_new((int)record.code, record.summary.problem);
    if (!summary)
        return FAIL_MEMORY(error);
    summary->assembly_seconds = record.assembly_seconds;
    summary->metric_seconds = record.metric_seconds;
    struct codec writer = codec_writer(&summary->encoded);
    summary_codec(&writer, &record.summary);
    metrics_codec(&writer, record.summary.metrics, &record.summary.metric_count);
    result_summary_unreference(dataset->saved_summary);
    dataset->saved_summary = summary;
    return summary->encoded.failed ? FAIL_MEMORY(error) : 0;
}
