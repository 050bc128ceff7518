#include "server/journal/format.h"

#include "common/columns/logical.h"

/* Reads or writes the options with which a dataset was opened, as the journal stores them. */
static void open_options_codec(struct codec *codec, struct open_request *open)
{
    CODEC_VALUE(codec, open->handle);
    codec_text(codec, &open->name);
    CODEC_VALUE(codec, open->step);
    codec_bool(codec, &open->key.none);
    codec_count(codec, &open->key.count, MAX_KEY_COLUMNS);
    for (size_t i = 0; i < open->key.count; i++)
        codec_text(codec, &open->key.names[i]);
    CODEC_VALUE(codec, open->expected_rows);
    CODEC_VALUE(codec, open->ranks);
    CODEC_VALUE(codec, open->on_conflict);
    CODEC_VALUE(codec, open->join_timeout_ms);
    struct muster_metric_spec *specs =
        codec_list(codec, open->metrics, &open->metric_count, sizeof *specs);
    for (size_t i = 0; i < open->metric_count; i++) {
        codec_text(codec, &specs[i].name);
        codec_text(codec, &specs[i].expression);
    }
    open->metrics = specs;
    codec_bool(codec, &open->resume);
    codec_text(codec, &open->mask);
    codec_bool(codec, &open->from_format_1);
}

void launch_record_codec(struct codec *codec, struct launch_record *record)
{
    codec_text(codec, &record->job);
    CODEC_VALUE(codec, record->number);
    codec_text(codec, &record->identity);
    CODEC_VALUE(codec, record->world_size);
    CODEC_VALUE(codec, record->kind);
    codec->failed |= record->kind >= LAUNCH_KINDS || record->number < 0 ||
                     record->number == INT64_MAX || record->world_size > MAX_WORLD_SIZE ||
                     !record->number != !record->world_size;
}

void session_record_codec(struct codec *codec, struct session_record *record)
{
    launch_record_codec(codec, &record->launch);
    CODEC_VALUE(codec, record->identity);
    CODEC_VALUE(codec, record->process);
    CODEC_VALUE(codec, record->rank);
    CODEC_VALUE(codec, record->pid);
    codec_text(codec, &record->host);
    CODEC_VALUE(codec, record->birth);
    codec_bool(codec, &record->is_child);
    codec_bool(codec, &record->is_started_once);
    codec->failed |= record->launch.number && record->rank >= record->launch.world_size;
}

void dataset_record_codec(struct codec *codec, struct dataset_record *record)
{
    launch_record_codec(codec, &record->launch);
    CODEC_VALUE(codec, record->generation);
    CODEC_VALUE(codec, record->opened_at);
    CODEC_VALUE(codec, record->leader);
    open_options_codec(codec, &record->options);
    codec->failed |= record->generation < 1 || record->generation == INT64_MAX ||
                     record->options.ranks == 0 ||
                     record->options.ranks > record->launch.world_size;
}

void join_record_codec(struct codec *codec, struct join_record *record)
{
    CODEC_VALUE(codec, record->rank);
    CODEC_VALUE(codec, record->process);
    CODEC_VALUE(codec, record->session);
    open_options_codec(codec, &record->request);
    CODEC_VALUE(codec, record->request.opener);
    CODEC_VALUE(codec, record->request.nth);
    CODEC_VALUE(codec, record->ordinal);
    codec_bool(codec, &record->ends_promises);
    codec->failed |= record->ordinal < 0 || record->ordinal > INT64_MAX / 2;
}

void event_record_codec(struct codec *codec, struct event_record *record)
{
    CODEC_VALUE(codec, record->rank);
    CODEC_VALUE(codec, record->number);
    codec_text(codec, &record->text);
}

/* Reads or writes the name, type and shape of field number `index`, as the journal stores them. */
static void stored_field_codec(struct codec *codec, struct muster_field *field, size_t index)
{
    codec_text(codec, &field->name);
    enum { LOGICAL_TYPE_FOLLOWS = 1 << 8 };
    uint32_t type = field->type | (field->logical_type ? LOGICAL_TYPE_FOLLOWS : 0);
    CODEC_VALUE(codec, type);
    if (!codec->out)
        field->type = type & ~(uint32_t)LOGICAL_TYPE_FOLLOWS;
    if (type & LOGICAL_TYPE_FOLLOWS)
        codec_text(codec, &field->logical_type);
    codec->failed |= field->logical_type && !logical_is_valid(field->logical_type, field->type);
    CODEC_VALUE(codec, field->ndim);
    CODEC_VALUE(codec, field->parent);
    codec_bool(codec, &field->has_missing);
    codec->failed |= field->type > MUSTER_DICT || field->ndim > MUSTER_MAX_DIMS ||
                     field->parent < -1 || field->parent >= (int64_t)index;
    if (!codec->failed)
        codec_raw(codec, field->shape, field->ndim * sizeof field->shape[0]);
}

/* Reads or writes one of a metric's arrays of values, as the journal stores it. */
static void stored_value_codec(struct codec *codec, struct muster_value *value)
{
    codec_text(codec, &value->part);
    codec_optional_text(codec, &value->slice);
    CODEC_VALUE(codec, value->ndim);
    CODEC_VALUE(codec, value->shape);
    int64_t elements =
        value->ndim <= COUNT_OF(value->shape) ? shape_elements(value->shape, value->ndim) : -1;
    size_t count = (size_t)MAX(elements, 0);
    const double *data = codec_array(codec, value->data, &count, sizeof *data);
    codec->failed |= (int64_t)count != elements;
    if (!codec->out)
        value->data = data;
}

void publish_record_codec(struct codec *codec, struct muster_metric *metric)
{
    codec_text(codec, &metric->name);
    codec_text(codec, &metric->expression);
    CODEC_VALUE(codec, metric->status);
    codec_text(codec, &metric->note);
    CODEC_VALUE(codec, metric->value);
    CODEC_VALUE(codec, metric->rows_used);
    CODEC_VALUE(codec, metric->rows_ignored);
    codec_text(codec, &metric->json);
    CODEC_VALUE(codec, metric->promised_by);
    struct muster_value *values =
        codec_list(codec, metric->values, &metric->value_count, sizeof *values);
    for (size_t i = 0; i < metric->value_count; i++)
        stored_value_codec(codec, &values[i]);
    if (!codec->out)
        metric->values = values;
}

/* Reads or writes a result's summary without its metrics, as the journal stores it. */
static void stored_summary_codec(struct codec *codec, struct muster_summary *summary)
{
    codec_text(codec, &summary->name);
    CODEC_VALUE(codec, summary->step);
    CODEC_VALUE(codec, summary->generation);
    codec_bool(codec, &summary->complete);
    codec_text(codec, &summary->problem);
    codec_text(codec, &summary->warning);
    CODEC_VALUE(codec, summary->rows);
    CODEC_VALUE(codec, summary->duplicates);
    CODEC_VALUE(codec, summary->conflicts);
    summary->missing_ranks =
        codec_array(codec, summary->missing_ranks, &summary->missing_rank_count, sizeof(int64_t));
    summary->pending_ranks =
        codec_array(codec, summary->pending_ranks, &summary->pending_rank_count, sizeof(int64_t));
    summary->missing_ids =
        codec_array(codec, summary->missing_ids, &summary->missing_id_count, sizeof(int64_t));

    struct muster_field *fields =
        codec_list(codec, summary->fields, &summary->field_count, sizeof *fields);
    for (size_t i = 0; i < summary->field_count; i++)
        stored_field_codec(codec, &fields[i], i);
    summary->fields = fields;
    codec_align(codec);
}

void summary_record_codec(struct codec *codec, struct summary_record *record)
{
    struct muster_summary *summary = &record->summary;
    CODEC_VALUE(codec, record->code);
    CODEC_VALUE(codec, record->assembly_seconds);
    CODEC_VALUE(codec, record->metric_seconds);
    stored_summary_codec(codec, summary);
    struct muster_metric *metrics =
        codec_list(codec, summary->metrics, &summary->metric_count, sizeof *metrics);
    for (size_t i = 0; i < summary->metric_count; i++)
        publish_record_codec(codec, &metrics[i]);
    summary->metrics = metrics;
    codec_align(codec);
}
