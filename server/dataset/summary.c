#include "server/dataset/summary.h"

#include <stdlib.h>

/* A larger summary is not saved, because the record is written under the job's lock. */
#define MAX_SAVED_SUMMARY_BYTES (4 * MIB)

struct result_summary *result_summary_new(int code, struct muster_summary *contents)
{
    size_t size = strlen(contents->problem) + 1;
    struct result_summary *summary = malloc(sizeof *summary + size);
    if (!summary)
        return NULL;
    *summary = (struct result_summary){.references = 1, .code = code};
    memcpy(summary->problem, contents->problem, size);
    struct codec codec = codec_writer(&summary->encoded);
    summary_codec(&codec, contents);
    summary->metrics_offset = summary->encoded.size;
    return summary;
}

struct result_summary *result_summary_reference(struct result_summary *summary)
{
    if (summary)
        summary->references++;
    return summary;
}

void result_summary_unreference(struct result_summary *summary)
{
    if (!summary || --summary->references > 0)
        return;
    buffer_free(&summary->encoded);
    free(summary);
}

struct codec result_summary_decode(const struct result_summary *summary, struct muster_summary *out)
{
    struct codec codec = codec_reader(summary->encoded.data, summary->encoded.size);
    *out = (struct muster_summary){0};
    summary_codec(&codec, out);
    out->metrics = metrics_codec(&codec, NULL, &out->metric_count);
    return codec;
}

/* The body of the journal record that saves a result's summary. */
static struct buffer encode_summary_record(const struct result_summary *summary)
{
    struct summary_record record = {summary->code, summary->assembly_seconds,
                                    summary->metric_seconds};
    struct codec reader = result_summary_decode(summary, &record.summary);
    struct buffer body = {.failed = reader.failed};
    struct codec writer = codec_writer(&body);
    summary_record_codec(&writer, &record);
    codec_free(&reader);
    return body;
}

/* Whether an encoded summary record says the same as the saved summary, apart from the timings. */
static bool record_matches_saved(const struct buffer *record, const struct result_summary *saved)
{
    const size_t skipped = offsetof(struct summary_record, summary);
    struct buffer other = encode_summary_record(saved);
    bool same = !other.failed && other.size == record->size &&
                memcmp(other.data + skipped, record->data + skipped, other.size - skipped) == 0;
    buffer_free(&other);
    return same;
}

struct buffer result_summary_to_record(const struct result_summary *summary,
                                       const struct result_summary *saved)
{
    if (summary->encoded.size > MAX_SAVED_SUMMARY_BYTES)
        return (struct buffer){0};
    struct buffer body = encode_summary_record(summary);
    if (body.failed || (saved && record_matches_saved(&body, saved)))
        buffer_free(&body);
    return body;
}

int result_summary_from_record(struct codec *body, struct result_summary **out,
                               struct muster_error *error)
{
    struct summary_record record = {0};
    summary_record_codec(body, &record);
    TRY(codec_check_memory(body, error));
    if (body->failed)
        return FAIL(error, MUSTER_E_PROTOCOL, "a summary makes no sense");

    struct result_summary *summary = result_summary_new((int)record.code, &record.summary);
    if (!summary)
        return FAIL_MEMORY(error);
    summary->assembly_seconds = record.assembly_seconds;
    summary->metric_seconds = record.metric_seconds;
    struct codec writer = codec_writer(&summary->encoded);
    metrics_codec(&writer, record.summary.metrics, &record.summary.metric_count);
    if (summary->encoded.failed) {
        result_summary_unreference(summary);
        return FAIL_MEMORY(error);
    }
    *out = summary;
    return 0;
}
