#include "server/dataset/promises.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"

#define MAX_ABRIDGED_BYTES (16 * KIB)

struct promise *promise_new(const char *name, uint32_t rank, const struct participant *owner)
{
    struct promise *promise = malloc(sizeof *promise);
    if (promise) {
        *promise = (struct promise){.rank = rank, .owner = owner};
        snprintf(promise->name, sizeof promise->name, "%s", name);
    }
    return promise;
}

/* Encodes a metric without its expression and JSON, and without its values too if they are
 * large. */
static void encode_abridged_metric(struct muster_metric metric, struct buffer *out)
{
    metric.expression = metric.json = "";
    metric.note = "its value is too large to show here";
    struct codec codec = codec_writer(out);
    metric_codec(&codec, &metric);
    if (out->size <= MAX_ABRIDGED_BYTES)
        return;
    buffer_free(out);
    metric.value_count = 0;
    metric_codec(&codec, &metric);
}

int promise_set_value(struct promise *promise, const struct muster_metric *metric,
                      struct muster_error *error)
{
    struct muster_metric value = *metric;
    value.promised_by = (int32_t)promise->rank;
    encode_abridged_metric(value, &promise->abridged_value);
    struct codec codec = codec_writer(&promise->value);
    metric_codec(&codec, &value);
    return promise->value.failed || promise->abridged_value.failed ? FAIL_MEMORY(error) : 0;
}

struct promise *promises_find(struct promise *list, const char *name)
{
    while (list && strcmp(list->name, name) != 0)
        list = list->next;
    return list;
}

size_t promises_count(const struct promise *list)
{
    size_t count;
    SINGLY_COUNT(list, count);
    return count;
}

void promises_put(struct promise **list, struct promise *promise)
{
    struct promise *replaced = promises_find(*list, promise->name);
    while (*list != replaced)
        list = &(*list)->next;
    *list = promise;
    promise->next = replaced ? replaced->next : NULL;
    if (!replaced)
        return;
    replaced->next = NULL;
    promises_free(replaced);
}

bool promises_have_owner(const struct promise *list, const struct participant *owner)
{
    while (list && list->owner != owner)
        list = list->next;
    return list != NULL;
}

void promises_fail_unpublished(struct promise *list, const struct participant *owner)
{
    for (struct promise *promise = list; promise; promise = promise->next)
        if (promise->owner == owner)
            promise->owner = NULL;
}

void promises_end_for_new_rows(struct promise *list)
{
    for (struct promise *promise = list; promise; promise = promise->next) {
        if (promise->owner && promise->owner->state != PARTICIPANT_OPEN) {
            promise->owner = NULL;
            promise->outdated = true;
        }
    }
}

bool promises_need_owner(const struct promise *list)
{
    while (list && (list->owner || list->value.size))
        list = list->next;
    return list != NULL;
}

void promises_drop_values(struct promise *list)
{
    for (struct promise *promise = list; promise; promise = promise->next) {
        buffer_free(&promise->value);
        buffer_free(&promise->abridged_value);
    }
}

const char *promises_outstanding(const struct promise *list)
{
    for (const struct promise *promise = list; promise; promise = promise->next)
        if (promise->owner && !promise->value.size)
            return promise->name;
    return NULL;
}

/* Encodes one metric that a rank undertook to compute: its published value, or else an error that
 * says why there is none. The value's size is deducted from `*bytes_left`, or it is abridged if it
 * does not fit. Without `with_values`, it is reported as still to come even if published. */
static void encode_promise(const struct promise *promise, bool with_values, size_t *bytes_left,
                           struct codec *codec)
{
    struct muster_error note;
    struct muster_metric metric = {.name = promise->name,
                                   .note = note.message,
                                   .value = NAN,
                                   .promised_by = (int32_t)promise->rank};
    struct codec stored = codec_reader(promise->value.data, promise->value.size);
    bool published = with_values && promise->value.size;
    if (published && promise->value.size <= *bytes_left) {
        *bytes_left -= promise->value.size;
        metric_codec(&stored, &metric);
    } else if (published) {
        stored = codec_reader(promise->abridged_value.data, promise->abridged_value.size);
        metric_codec(&stored, &metric);
    } else if (promise->owner || !with_values) {
        metric.status = FAIL(&note, MUSTER_E_INCOMPLETE,
                             "metric \"%s\" is computed by rank %u once the dataset is complete",
                             promise->name, promise->rank);
    } else if (promise->outdated) {
        metric.status = FAIL(&note, MUSTER_E_DISCONNECTED,
                             "metric \"%s\" was not computed for these rows: a rank came late or "
                             "ran again after rank %u was done; give every rank the metric",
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

void promises_encode(const struct promise *list, bool with_values, size_t max_bytes,
                     struct buffer *out)
{
    size_t count = promises_count(list);
    struct codec codec = codec_writer(out);
    CODEC_VALUE(&codec, count);
    for (const struct promise *promise = list; promise; promise = promise->next)
        encode_promise(promise, with_values, &max_bytes, &codec);
    codec_align(&codec);
}

void promises_free(struct promise *list)
{
    promises_drop_values(list);
    for (struct promise *next; list; list = next) {
        next = list->next;
        free(list);
    }
}
