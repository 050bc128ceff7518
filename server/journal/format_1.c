/* Release 0.1.0 wrote these bytes, so the readers here never change. They call none of format.c's,
 * which may. */
#include "server/journal/format_1.h"

#include "server/journal/format.h"

enum {
    RECORD_LAUNCH_OF_FORMAT_1 = 1,
    RECORD_SESSION_OF_FORMAT_1 = 16,
    RECORD_DATASET_OF_FORMAT_1 = 32,
    RECORD_JOIN_OF_FORMAT_1 = 34,
};

/* Reads the options with which a dataset was opened, as journal format 1 stored them, and marks
 * them as coming from that format. It had no option for the mask column, which was always
 * "keep". */
static void read_open_options(struct codec *old, struct open_request *open)
{
    CODEC_VALUE(old, open->handle);
    codec_text(old, &open->name);
    CODEC_VALUE(old, open->step);
    codec_bool(old, &open->key.none);
    codec_count(old, &open->key.count, MAX_KEY_COLUMNS);
    for (size_t i = 0; i < open->key.count; i++)
        codec_text(old, &open->key.names[i]);
    CODEC_VALUE(old, open->expected_rows);
    CODEC_VALUE(old, open->ranks);
    CODEC_VALUE(old, open->on_conflict);
    CODEC_VALUE(old, open->join_timeout_ms);
    struct muster_metric_spec *specs = codec_list(old, NULL, &open->metric_count, sizeof *specs);
    for (size_t i = 0; i < open->metric_count; i++) {
        codec_text(old, &specs[i].name);
        codec_text(old, &specs[i].expression);
    }
    open->metrics = specs;
    codec_bool(old, &open->resume);
    open->mask = FORMER_MASK;
    open->from_format_1 = true;
}

/* Reads the part of a record that names a launch. */
static void read_launch(struct codec *old, struct launch_record *launch)
{
    codec_text(old, &launch->job);
    CODEC_VALUE(old, launch->number);
    codec_text(old, &launch->identity);
    CODEC_VALUE(old, launch->world_size);
    launch->kind = launch->identity && launch->identity[0] ? LAUNCH_NAMED : LAUNCH_UNIDENTIFIED;
}

/* Reads the record that describes a launch in journal format 1 from `old`, and writes it to `out`
 * in the current format. */
static void upgrade_launch(struct codec *old, struct codec *out)
{
    struct launch_record record = {0};
    read_launch(old, &record);
    launch_record_codec(out, &record);
}

/* Reads the record that describes a session in journal format 1 from `old`, and writes it to `out`
 * in the current format. */
static void upgrade_session(struct codec *old, struct codec *out)
{
    struct session_record record = {0};
    read_launch(old, &record.launch);
    CODEC_VALUE(old, record.identity);
    CODEC_VALUE(old, record.process);
    CODEC_VALUE(old, record.rank);
    CODEC_VALUE(old, record.pid);
    codec_text(old, &record.host);
    session_record_codec(out, &record);
}

/* Reads the record that describes a dataset in journal format 1 from `old`, and writes it to `out`
 * in the current format. */
static void upgrade_dataset(struct codec *old, struct codec *out)
{
    struct dataset_record record = {0};
    read_launch(old, &record.launch);
    CODEC_VALUE(old, record.generation);
    CODEC_VALUE(old, record.opened_at);
    CODEC_VALUE(old, record.leader);
    read_open_options(old, &record.options);
    dataset_record_codec(out, &record);
}

/* Reads the record of a rank opening a dataset in journal format 1 from `old`, and writes it to
 * `out` in the current format. */
static void upgrade_join(struct codec *old, struct codec *out)
{
    struct join_record record = {0};
    CODEC_VALUE(old, record.rank);
    CODEC_VALUE(old, record.process);
    CODEC_VALUE(old, record.session);
    read_open_options(old, &record.request);
    join_record_codec(out, &record);
}

static const struct upgrade {
    uint32_t old_type;
    uint32_t type;
    void (*rewrite)(struct codec *old, struct codec *out);
} upgrades[] = {
    {RECORD_LAUNCH_OF_FORMAT_1, RECORD_LAUNCH, upgrade_launch},
    {RECORD_SESSION_OF_FORMAT_1, RECORD_SESSION, upgrade_session},
    {RECORD_DATASET_OF_FORMAT_1, RECORD_DATASET, upgrade_dataset},
    {RECORD_JOIN_OF_FORMAT_1, RECORD_JOIN, upgrade_join},
};

void format_1_upgrade(struct record *record, struct buffer *storage)
{
    const struct upgrade *upgrade = upgrades;
    while (upgrade->old_type != record->type)
        if (++upgrade == upgrades + COUNT_OF(upgrades))
            return;
    buffer_free(storage);
    struct codec old = record->body;
    struct codec out = codec_writer(storage);
    upgrade->rewrite(&old, &out);
    bool out_of_memory = old.out_of_memory || storage->failed;
    *record = (struct record){upgrade->type, codec_reader(storage->data, storage->size)};
    record->body.failed = old.failed || out_of_memory;
    record->body.out_of_memory = out_of_memory;
    codec_free(&old);
}
