/* Formats the API's documents for a person. The most important columns are on the left, where a
 * narrow terminal still shows them. */
#include <string.h>

#include "worker/cli/status/status.h"

enum { LEFT = false, RIGHT = true };
enum { MAX_NOTES = 8 };

/* Appends `form` with each {key} replaced by that member of the item: as a duration if the key has
 * "_seconds" in it, as a size if it has "bytes", and else as a count or text. */
static void show_template(struct buffer *out, const json_t *item, const char *form)
{
    for (const char *open; (open = strchr(form, '{')); form = strchr(open, '}') + 1) {
        char key[64] = "";
        memcpy(key, open + 1, strcspn(open + 1, "}"));
        buffer_append(out, form, (size_t)(open - form));
        cell_formatter *format = strstr(key, "_seconds") ? show_duration
                                 : strstr(key, "bytes")  ? show_size
                                                         : show_count;
        format(out, item, key);
    }
    buffer_printf(out, "%s", form);
}

void format_totals(struct buffer *out, const json_t *totals)
{
    show_template(
        out, totals,
        "Rows      {rows_received} ({received_bytes}), now {rows_per_second}/s "
        "({bytes_per_second}/s); duplicates {duplicates}, conflicts {conflicts}\n"
        "Datasets  {datasets_open} open, {datasets_sealed} sealed, {datasets_failed} failed; "
        "assembly {assembly_seconds}, metrics {metric_seconds}\n"
        "Workers   {workers} connected, {workers_disconnected} disconnected, {workers_lost} "
        "lost; stalls {stalls} ({stalled_seconds})\n"
        "Memory    {memory_used_bytes} of {memory_budget_bytes}; pinned {pinned_bytes}; disk "
        "{disk_used_bytes}, with {disk_free_bytes} free\n");
    if (member_number(totals, "failovers") || json_array_size(json_object_get(totals, "nics")))
        show_template(out, totals, "Links     failovers {failovers}, reconnects {reconnects}\n");
    if (!member_number(totals, "ready"))
        buffer_printf(out, "The aggregator is draining, and will stop.\n");
}

void format_nics_table(struct buffer *out, const json_t *totals, size_t most)
{
    static const struct grid_column columns[] = {
        {"NIC", "{nic}:{port}", show_template, LEFT}, {"STATE", "state", show_text, LEFT},
        {"LINKS", "links", show_count, RIGHT},        {"BYTES", "received_bytes", show_size, RIGHT},
        {"ERRORS", "errors", show_count, RIGHT},
    };
    const json_t *nics = json_object_get(totals, "nics");
    if (!json_array_size(nics))
        return;
    buffer_printf(out, "\n");
    grid_print(out, columns, COUNT_OF(columns), nics, most);
}

void format_jobs_table(struct buffer *out, const json_t *jobs)
{
    static const struct grid_column columns[] = {
        {"JOB", "job", show_text, LEFT},
        {"LAUNCH", "launch", show_count, RIGHT},
        {"WORKERS", "{workers}/{world_size}", show_template, RIGHT},
        {"DATASETS", "datasets", show_count, RIGHT},
        {"OPEN", "datasets_open", show_count, RIGHT},
        {"ROWS", "rows_received", show_count, RIGHT},
        {"ROWS/S", "rows_per_second", show_count, RIGHT},
        {"STORED", "stored_bytes", show_size, RIGHT},
    };
    grid_print(out, columns, COUNT_OF(columns), jobs, SIZE_MAX);
}

/* Appends the RDMA ports at the worker's and the aggregator's ends of a worker's link, or "-" if it
 * has no member `key`. */
static void show_ports(struct buffer *out, const json_t *worker, const char *key)
{
    show_template(out, worker,
                  member_number(worker, key) ? "{nic}:{port} -> {aggregator_nic}:{aggregator_port}"
                                             : "-");
}

void format_workers_table(struct buffer *out, const json_t *workers, size_t most)
{
    static const struct grid_column columns[] = {
        {"JOB", "job", show_text, LEFT},
        {"LAUNCH", "launch", show_count, RIGHT},
        {"RANK", "rank", show_count, RIGHT},
        {"HOST", "host", show_text, LEFT},
        {"STATE", "state", show_text, LEFT},
        {"TRANSPORT", "transport", show_text, LEFT},
        {"NICS", "aggregator_port", show_ports, LEFT, "aggregator_port"},
        {"GPU", "gpu_path", show_text, LEFT},
        {"ROWS", "rows", show_count, RIGHT},
        {"ROWS/S", "rows_per_second", show_count, RIGHT},
        {"STALLS", "stalls", show_count, RIGHT},
        {"FAILOVERS", "failovers", show_count, RIGHT, "failovers"},
        {"HEARD", "last_contact_seconds", show_duration, RIGHT},
        {"BYTES", "bytes", show_size, RIGHT},
        {"PID", "pid", show_count, RIGHT},
        {"GID", "gid", show_text, LEFT, "aggregator_port"},
    };
    grid_print(out, columns, COUNT_OF(columns), workers, most);
}

/* Appends a dataset's final row count, which is its JSON member `key`. Until it has one, appends
 * the rows received, as "received/expected" if the total is known. */
static void show_rows(struct buffer *out, const json_t *dataset, const char *key)
{
    if (json_is_number(json_object_get(dataset, key)))
        show_count(out, dataset, key);
    else if (json_is_number(json_object_get(dataset, "expected_rows")))
        show_template(out, dataset, "{rows_received}/{expected_rows}");
    else
        show_count(out, dataset, "rows_received");
}

/* Appends which rank a dataset is waiting for, why and for how long, from the dataset's JSON member
 * `key`. Appends nothing if it is waiting for none. */
static void show_straggler(struct buffer *out, const json_t *dataset, const char *key)
{
    const json_t *straggler = json_object_get(dataset, key);
    if (!json_is_object(straggler))
        return;
    show_template(out, straggler, "rank {rank} {reason}");
    if (*member_text(straggler, "host"))
        show_template(out, straggler, ", on {host}");
    if (member_number(straggler, "waited_seconds") > 0)
        show_template(out, straggler, ", for {waited_seconds}");
}

void format_datasets_table(struct buffer *out, const json_t *datasets, size_t most)
{
    static const struct grid_column columns[] = {
        {"JOB", "job", show_text, LEFT},
        {"NAME", "name", show_text, LEFT},
        {"STEP", "step", show_count, RIGHT},
        {"GEN", "generation", show_count, RIGHT},
        {"LAUNCH", "launch", show_count, RIGHT},
        {"STATE", "state", show_text, LEFT},
        {"DONE", "{ranks_finished}/{ranks}", show_template, RIGHT},
        {"ROWS", "rows", show_rows, RIGHT},
        {"SIZE", "stored_bytes", show_size, RIGHT},
        {"WAITING FOR", "straggler", show_straggler, LEFT},
    };
    grid_print(out, columns, COUNT_OF(columns), datasets, most);
}

/* Appends "<- straggler" if the rank's JSON member `key` is true, which means that the dataset is
 * waiting for this rank. */
static void show_straggler_arrow(struct buffer *out, const json_t *rank, const char *key)
{
    if (json_is_true(json_object_get(rank, key)))
        buffer_printf(out, "<- straggler");
}

void format_ranks_table(struct buffer *out, const json_t *ranks)
{
    static const struct grid_column columns[] = {
        {"RANK", "rank", show_count, RIGHT},
        {"HOST", "host", show_text, LEFT},
        {"STATE", "state", show_text, LEFT},
        {"ROWS", "rows", show_count, RIGHT},
        {"ROWS/S", "rows_per_second", show_count, RIGHT},
        {"TRANSPORT", "transport", show_text, LEFT},
        {"GPU", "gpu_path", show_text, LEFT},
        {"STALLS", "stalls", show_count, RIGHT},
        {"HEARD", "last_contact_seconds", show_duration, RIGHT},
        {"", "straggler", show_straggler_arrow, LEFT},
    };
    grid_print(out, columns, COUNT_OF(columns), ranks, SIZE_MAX);
}

void format_problems(struct buffer *out, const json_t *items)
{
    const char *gap = "\n";
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (!*member_text(item, "problem"))
            continue;
        buffer_printf(out, "%s", gap);
        show_template(out, item,
                      *member_text(item, "job") ? "job {job}: {problem}\n" : "{problem}\n");
        gap = "";
    }
}

void format_fallback_reasons(struct buffer *out, const json_t *workers)
{
    static const char *const kinds[][2] = {
        {"transport_notes", "job {job}, rank {rank} took {transport}, since {transport_notes}\n"},
        {"gpu_notes", "job {job}, rank {rank} took {gpu_path}, since {gpu_notes}\n"},
    };
    json_t *seen = json_object();
    for (size_t i = 0; seen && i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
            const char *notes = member_text(worker, kinds[kind][0]);
            if (!*notes || json_object_get(seen, notes) || json_object_size(seen) == MAX_NOTES)
                continue;
            buffer_printf(out, "%s", json_object_size(seen) ? "" : "\n");
            show_template(out, worker, kinds[kind][1]);
            json_object_set_new(seen, notes, json_true());
        }
    }
    json_decref(seen);
}
