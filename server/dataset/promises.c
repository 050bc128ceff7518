#include "server/dataset/promises.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "server/dataset/saved_summary.h"

#define MAX_SKETCH_BYTES (16 * KIB)

struct promise {
    struct promise *next;
    char name[MAX_NAME_BYTES + 1];
    uint32_t rank;
    const void *owner;    /* NULL once it has gone */
    struct buffer value;  /* an encoded metric; empty until it is published */
    struct buffer sketch; /* the same, cut down to what is quick to copy */
};

/* Where the promise of that name is, or where it would go. */
static struct promise **find(struct dataset *dataset, const char *name, size_t *count)
{
    struct promise **at = &dataset->promises;
    for (*count = 0; *at && strcmp((*at)->name, name) != 0; ++*count)
        at = &(*at)->next;
    return at;
}

bool promises_include(struct dataset *dataset, const char *name)
{
    size_t count;
    return *find(dataset, name, &count) != NULL;
}

int promise_make(struct dataset *dataset, const char *name, uint32_t rank, const void *owner,
                 struct muster_error *error)
{
    TRY(text_check_name(name, "a metric's name", error));
    const char *expression = dataset_metric(dataset, name);
    if (expression)
        return FAIL(error, MUSTER_E_MISMATCH, "metric \"%s\" is already %s; rename one", name,
                    expression);
    size_t count;
    struct promise **at = find(dataset, name, &count);
    if (!*at && count == MAX_METRICS)
        return FAIL(error, MUSTER_E_LIMIT, "a dataset may have %d promised metrics", MAX_METRICS);
    /* The journal has only the promises that stood. */
    if (*at && (*at)->owner && rank != 0 && !dataset->replaying)
        return 0;
    struct promise *promise = *at ? *at : calloc(1, sizeof *promise);
    if (!promise)
        return FAIL_MEMORY(error);
    int status = record_event(dataset, RECORD_PROMISE, (struct event_record){rank, 0, name}, error);
    if (status != 0) {
        if (!*at)
            free(promise);
        return status;
    }
    snprintf(promise->name, sizeof promise->name, "%s", name);
    promise->rank = rank;
    promise->owner = owner;
    *at = promise;
    return 0;
}

static void encode_sketch(const struct muster_metric *metric, struct buffer *out)
{
    struct muster_metric sketch = *metric;
    sketch.expression = sketch.json = "";
    sketch.note = "its value is too large to show here";
    struct codec codec = codec_writer(out);
    metric_codec(&codec, &sketch);
    if (out->size <= MAX_SKETCH_BYTES)
        return;
    buffer_free(out);
    sketch.value_count = 0;
    metric_codec(&codec, &sketch);
}

static void forget_value(struct promise *promise)
{
    buffer_free(&promise->value);
    buffer_free(&promise->sketch);
}

int promise_publish(struct dataset *dataset, struct muster_metric *metric,
                    struct muster_error *error)
{
    size_t count;
    struct promise *promise = *find(dataset, metric->name, &count);
    if (!promise)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no rank promised that metric");
    if (promise->value.size)
        return 0;
    metric->promised_by = (int32_t)promise->rank;
    encode_sketch(metric, &promise->sketch);
    struct codec codec = codec_writer(&promise->value);
    metric_codec(&codec, metric);
    struct buffer record = {0};
    codec = codec_writer(&record);
    publish_record_codec(&codec, metric);
    int status = promise->value.failed || promise->sketch.failed || record.failed
                     ? FAIL_MEMORY(error)
                     : record_in_dataset(dataset, RECORD_PUBLISH, record.data, record.size, error);
    buffer_free(&record);
    if (status != 0) {
        forget_value(promise);
        return status;
    }
    dataset_wake_waiters(dataset);
    aggregator_wake(dataset->aggregator); /* its rows may have been kept for this alone */
    return 0;
}

void promises_fail_unpublished(struct dataset *dataset, const void *owner)
{
    for (struct promise *promise = dataset->promises; promise; promise = promise->next) {
        if (promise->owner == owner) {
            promise->owner = NULL;
            dataset_wake_waiters(dataset);
            aggregator_wake(dataset->aggregator);
        }
    }
}

void promises_reset(struct dataset *dataset)
{
    for (struct promise *promise = dataset->promises; promise; promise = promise->next)
        forget_value(promise);
}

const char *promises_outstanding(const struct dataset *dataset)
{
    for (const struct promise *promise = dataset->promises; promise; promise = promise->next)
        if (promise->owner && !promise->value.size)
            return promise->name;
    return NULL;
}

static void encode_one(const struct promise *promise, bool values, size_t *budget,
                       struct codec *codec)
{
    struct muster_error note;
    struct muster_metric metric = {.name = promise->name,
                                   .note = note.message,
                                   .value = NAN,
                                   .promised_by = (int32_t)promise->rank};
    struct codec stored = codec_reader(promise->value.data, promise->value.size);
    bool published = values && promise->value.size;
    if (published && promise->value.size <= *budget) {
        *budget -= promise->value.size;
        metric_codec(&stored, &metric);
    } else if (published) {
        stored = codec_reader(promise->sketch.data, promise->sketch.size);
        metric_codec(&stored, &metric);
    } else if (promise->owner || !values) {
        metric.status = FAIL(&note, MUSTER_E_INCOMPLETE,
                             "metric \"%s\" is computed by rank %u once the dataset is complete",
                             promise->name, promise->rank);
    } else {
        metric.status = FAIL(&note, MUSTER_E_DISCONNECTED,
                             "metric \"%s\" was never computed: rank %u, which had it, has gone",
                             promise->name, promise->rank);
    }
    metric_codec(codec, &metric);
    codec->out->failed |= stored.failed;
    codec_free(&stored);
}

static void encode_all(const struct dataset *dataset, bool values, size_t budget,
                       struct buffer *out)
{
    size_t count = 0;
    for (const struct promise *promise = dataset->promises; promise; promise = promise->next)
        count++;
    struct codec codec = codec_writer(out);
    CODEC_VALUE(&codec, count);
    for (const struct promise *promise = dataset->promises; promise; promise = promise->next)
        encode_one(promise, values, &budget, &codec);
    codec_align(&codec);
}

void promises_encode(const struct dataset *dataset, bool values, struct buffer *out)
{
    encode_all(dataset, values, SIZE_MAX, out);
}

void promises_sketch(const struct dataset *dataset, size_t budget, struct buffer *out)
{
    encode_all(dataset, !outcome_to_show(dataset)->code, budget, out);
}

void promises_free(struct dataset *dataset)
{
    while (dataset->promises) {
        struct promise *promise = dataset->promises;
        dataset->promises = promise->next;
        forget_value(promise);
        free(promise);
    }
}
