#include "common/wire/protocol.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "common/columns/logical.h"

void login_greeting_codec(struct codec *codec, struct login_greeting *greeting)
{
    CODEC_VALUE(codec, greeting->magic);
    CODEC_VALUE(codec, greeting->protocol);
    codec_text(codec, &greeting->release);
}

/* Encodes this build's magic number, protocol number and release, which begin a connection. When
 * decoding, it skips the peer's. */
static void own_greeting_codec(struct codec *codec)
{
    login_greeting_codec(codec,
                         &(struct login_greeting){PROTOCOL_MAGIC, PROTOCOL_NUMBER, MUSTER_VERSION});
}

void hello_codec(struct codec *codec, struct hello *hello)
{
    own_greeting_codec(codec);
    CODEC_VALUE(codec, hello->session);
    CODEC_VALUE(codec, hello->process);
    CODEC_VALUE(codec, hello->aggregator);
    codec_bool(codec, &hello->reader);
    CODEC_VALUE(codec, hello->rank);
    CODEC_VALUE(codec, hello->world_size);
    CODEC_VALUE(codec, hello->launch_kind);
    codec_text(codec, &hello->launch);
    codec_bool(codec, &hello->launcher_restarts);
    CODEC_VALUE(codec, hello->starter);
    codec_bool(codec, &hello->reports_success);
    CODEC_VALUE(codec, hello->command);
    hello->program.words =
        codec_array(codec, hello->program.words, &hello->program.count, sizeof(uint32_t));
    codec_text(codec, &hello->host);
    CODEC_VALUE(codec, hello->pid);
    CODEC_VALUE(codec, hello->ancestry);
    CODEC_VALUE(codec, hello->stored);
}

void welcome_codec(struct codec *codec, struct welcome *welcome)
{
    CODEC_VALUE(codec, welcome->aggregator);
    CODEC_VALUE(codec, welcome->lease_ms);
    codec_text(codec, &welcome->job);
    codec_bool(codec, &welcome->syncs);
    CODEC_VALUE(codec, welcome->withheld_transports);
    CODEC_VALUE(codec, welcome->date_ms);
    codec->failed |= welcome->date_ms < 0 || welcome->date_ms > INT64_MAX / 2;
    codec->failed |= welcome->lease_ms < MIN_LEASE_MS || welcome->lease_ms > MAX_DURATION_MS;
}

void failure_codec(struct codec *codec, struct failure *failure)
{
    CODEC_VALUE(codec, failure->code);
    CODEC_VALUE(codec, failure->subject);
    codec_text(codec, &failure->message);
    codec->failed |= failure->code >= 0;
}

void link_message_codec(struct codec *codec, struct link_message *link)
{
    CODEC_VALUE(codec, link->attempt);
    codec_text(codec, &link->text);
    CODEC_VALUE(codec, link->position);
    CODEC_VALUE(codec, link->ticket);
    link->offer = codec_array(codec, link->offer, &link->offer_size, 1);
    codec_text(codec, &link->nic);
    CODEC_VALUE(codec, link->port);
    CODEC_VALUE(codec, link->code);
    codec->failed |= link->code > 0;
}

void port_list_codec(struct codec *codec, struct port_list *list)
{
    codec_text(codec, &list->problem);
    codec_count(codec, &list->count, MAX_LISTED_PORTS);
    for (struct listed_port *port = list->ports; port < list->ports + list->count; port++) {
        codec_text(codec, &port->nic);
        CODEC_VALUE(codec, port->number);
        CODEC_VALUE(codec, port->kind);
        CODEC_VALUE(codec, port->rate_gbps);
        codec_bool(codec, &port->uses_rdma_cm);
        CODEC_VALUE(codec, port->gid);
    }
}

void ack_codec(struct codec *codec, struct ack *ack)
{
    CODEC_VALUE(codec, ack->stored);
    CODEC_VALUE(codec, ack->received);
}

void worker_report_codec(struct codec *codec, struct worker_report *report)
{
    codec_text(codec, &report->transport_notes);
    codec_text(codec, &report->gpu_path);
    codec_text(codec, &report->gpu_notes);
    CODEC_VALUE(codec, report->unacknowledged_bytes);
    CODEC_VALUE(codec, report->stalls);
    CODEC_VALUE(codec, report->stalled_ms);
    CODEC_VALUE(codec, report->reconnects);
}

void admin_query_codec(struct codec *codec, struct admin_query *query)
{
    own_greeting_codec(codec);
    codec_text(codec, &query->target);
}

void admin_answer_codec(struct codec *codec, struct admin_answer *answer)
{
    CODEC_VALUE(codec, answer->status);
    codec_text(codec, &answer->json);
}

/* Writes the names and expressions of the `*count` given metrics, or reads such a list and returns
 * it. */
static const struct muster_metric_spec *
specs_codec(struct codec *codec, const struct muster_metric_spec *given, size_t *count)
{
    struct muster_metric_spec *specs = codec_list(codec, given, count, sizeof *specs);
    for (size_t i = 0; i < *count; i++) {
        codec_text(codec, &specs[i].name);
        codec_text(codec, &specs[i].expression);
    }
    return specs;
}

void open_request_codec(struct codec *codec, struct open_request *open)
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
    open->metrics = specs_codec(codec, open->metrics, &open->metric_count);
    codec_bool(codec, &open->resume);
    CODEC_VALUE(codec, open->opener);
    CODEC_VALUE(codec, open->nth);
    codec_bool(codec, &open->default_step);
    codec_text(codec, &open->mask);
}

void eval_request_codec(struct codec *codec, struct eval_request *eval)
{
    CODEC_VALUE(codec, eval->handle);
    CODEC_VALUE(codec, eval->result);
    eval->metrics = specs_codec(codec, eval->metrics, &eval->metric_count);
}

void attach_request_codec(struct codec *codec, struct attach_request *attach)
{
    CODEC_VALUE(codec, attach->handle);
    codec_text(codec, &attach->name);
    CODEC_VALUE(codec, attach->step);
    CODEC_VALUE(codec, attach->generation);
}

void opened_codec(struct codec *codec, struct opened *opened)
{
    CODEC_VALUE(codec, opened->step);
    CODEC_VALUE(codec, opened->generation);
    codec_bool(codec, &opened->leads);
    codec_bool(codec, &opened->inherits_promises);
}

void removed_codec(struct codec *codec, struct muster_removal *removed)
{
    CODEC_VALUE(codec, removed->datasets);
    CODEC_VALUE(codec, removed->bytes);
    CODEC_VALUE(codec, removed->spared);
}

void progress_codec(struct codec *codec, struct muster_progress *progress)
{
    CODEC_VALUE(codec, progress->rows);
    CODEC_VALUE(codec, progress->absent_ranks);
    CODEC_VALUE(codec, progress->open_ranks);
}

void handle_request_codec(struct codec *codec, struct handle_request *request)
{
    CODEC_VALUE(codec, request->handle);
    CODEC_VALUE(codec, request->number);
    codec_text(codec, &request->text);
}

void wait_request_codec(struct codec *codec, struct wait_request *wait)
{
    CODEC_VALUE(codec, wait->handle);
    CODEC_VALUE(codec, wait->result);
    codec_bool(codec, &wait->partial);
    codec_bool(codec, &wait->unpublished);
    CODEC_VALUE(codec, wait->claim);
    CODEC_VALUE(codec, wait->timeout_ms); /* last, for the client to shorten when it resends */
    codec->failed |= wait->claim > MUSTER_CLAIM_STANDBY;
    codec->failed |= wait->timeout_ms < 0 || wait->timeout_ms > MAX_DURATION_MS;
}

void read_request_codec(struct codec *codec, struct read_request *read)
{
    CODEC_VALUE(codec, read->result);
    CODEC_VALUE(codec, read->first_row);
    read->fields = codec_array(codec, read->fields, &read->field_count, sizeof *read->fields);
}

/* Encodes or decodes the name, type and shape of a result's column. `index` is its position among
 * the columns: decoding fails unless the column that it is nested in comes earlier. */
static void field_codec(struct codec *codec, struct muster_field *field, size_t index)
{
    codec_text(codec, &field->name);
    CODEC_VALUE(codec, field->type);
    CODEC_VALUE(codec, field->ndim);
    CODEC_VALUE(codec, field->parent);
    codec_bool(codec, &field->has_missing);
    CODEC_VALUE(codec, field->flags);
    codec_optional_text(codec, &field->logical_type);
    codec->failed |= field->logical_type && !logical_is_valid(field->logical_type, field->type);
    codec->failed |= field->type > MUSTER_DICT || field->ndim > MUSTER_MAX_DIMS ||
                     field->parent < -1 || field->parent >= (int64_t)index;
    if (!codec->failed)
        codec_raw(codec, field->shape, field->ndim * sizeof field->shape[0]);
}

/* Reads or writes one of a metric's values: an array of doubles, with its labels and shape. */
static void value_codec(struct codec *codec, struct muster_value *value)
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

void metric_codec(struct codec *codec, struct muster_metric *metric)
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
        value_codec(codec, &values[i]);
    if (!codec->out)
        metric->values = values;
}

void summary_codec(struct codec *codec, struct muster_summary *summary)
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
        field_codec(codec, &fields[i], i);
    summary->fields = fields;
    codec_align(codec);
}

const struct muster_metric *metrics_codec(struct codec *codec, const struct muster_metric *given,
                                          size_t *count)
{
    struct muster_metric *metrics = codec_list(codec, given, count, sizeof *metrics);
    for (size_t i = 0; i < *count; i++)
        metric_codec(codec, &metrics[i]);
    codec_align(codec);
    return metrics;
}

int metric_specs_check(const struct muster_metric_spec *specs, size_t count,
                       struct muster_error *error)
{
    if (count > MAX_METRICS)
        return FAIL(error, MUSTER_E_LIMIT, "%zu metrics are more than the %d a dataset may have",
                    count, MAX_METRICS);
    if (count && !specs)
        return FAIL(error, MUSTER_E_INVALID, "metric_count is set, but metrics is NULL");
    for (size_t i = 0; i < count; i++) {
        const struct muster_metric_spec *metric = &specs[i];
        TRY(text_check_name(metric->name, "a metric's name", error));
        if (!metric->expression)
            return FAIL(error, MUSTER_E_INVALID, "metric \"%s\" has no expression", metric->name);
        if (strnlen(metric->expression, MAX_EXPRESSION_BYTES + 1) > MAX_EXPRESSION_BYTES)
            return FAIL(error, MUSTER_E_LIMIT, "metric \"%s\" is longer than %d bytes",
                        metric->name, MAX_EXPRESSION_BYTES);
        for (size_t j = 0; j < i; j++)
            if (strcmp(metric->name, specs[j].name) == 0)
                return FAIL(error, MUSTER_E_INVALID, "two metrics are named \"%s\"; rename one",
                            metric->name);
    }
    return 0;
}

int open_request_check(const struct open_request *open, struct muster_error *error)
{
    TRY(text_check_name(open->name, "a dataset's name", error));
    TRY(key_spec_check(&open->key, error));
    if (open->mask && open->mask[0] && !open->from_format_1)
        TRY(mask_check(open->mask, &open->key, error));
    if (open->resume && open->key.none)
        return FAIL(error, MUSTER_E_INVALID,
                    "resume needs a key, to tell which rows are already there");
    if (open->step < 0)
        return FAIL(error, MUSTER_E_INVALID, "step must be 0 or more, not %" PRId64, open->step);
    if (open->expected_rows < -1 || open->expected_rows > MAX_DATASET_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "expected_rows must be from 0 to %u, not %" PRId64,
                    MAX_DATASET_ROWS, open->expected_rows);
    if (open->on_conflict > MUSTER_CONFLICT_ERROR)
        return FAIL(error, MUSTER_E_INVALID, "on_conflict is not one of enum muster_on_conflict");
    if (open->join_timeout_ms <= 0 || open->join_timeout_ms > MAX_DURATION_MS)
        return FAIL(error, MUSTER_E_INVALID, "join_timeout must be from 1 ms to 365 days");
    return metric_specs_check(open->metrics, open->metric_count, error);
}
