/* JSON Lines: an object for each row, with dicts as objects inside it. */
#include "common/base/json_string.h"
#include "worker/formats/json.h"
#include "worker/formats/writer.h"

/* A column's key, quoted and with its colon, ready to be copied into every row. */
struct label {
    size_t size;
    char text[2 * MAX_NAME_BYTES + 3];
};

static int prepare(struct writer *writer, struct muster_error *error)
{
    struct buffer *text = &writer->scratch;
    for (size_t position = 0; position < writer->layout->count; position++) {
        const char *key = writer->layout->columns[position].key;
        text->size = 0;
        json_put_string(text, key, strlen(key), JSON_ESCAPE_REQUIRED);
        buffer_put_text(text, ":");
        struct label *label = buffer_extend(&writer->plan, sizeof *label);
        if (!label || text->failed)
            return FAIL_MEMORY(error);
        if (text->size > sizeof label->text)
            return FAIL(error, MUSTER_E_PROTOCOL, "a column's name holds control characters");
        label->size = text->size;
        memcpy(label->text, text->data, text->size);
    }
    return 0;
}

/* The object of the columns from position `first` up to `end`. */
static int put_object(struct writer *writer, size_t first, size_t end, int64_t row,
                      struct muster_error *error)
{
    const struct label *labels = (const struct label *)writer->plan.data;
    struct buffer *out = &writer->pending;
    buffer_put_text(out, "{");
    for (size_t position = first, next; position < end; position = next) {
        next = writer->layout->columns[position].end;
        const struct column *column = &writer->cursor.columns[position];
        buffer_put(out, labels[position].text, labels[position].size);
        struct cell cell;
        if (!column_cell(column, row, &cell))
            buffer_put_text(out, "null");
        else if (column->type == MUSTER_DICT)
            TRY(put_object(writer, position + 1, next, row, error));
        else if (!json_put_cell(out, &cell))
            return writer_refuse_json(writer, position, row, error);
        if (next < end)
            buffer_put_text(out, ",");
    }
    buffer_put_text(out, "}");
    return 0;
}

static int put_line(struct writer *writer, int64_t row, struct muster_error *error)
{
    TRY(put_object(writer, 0, writer->layout->count, row, error));
    buffer_put_text(&writer->pending, "\n");
    return 0;
}

static int write_file(struct writer *writer, struct file_limits limits, struct output *output,
                      struct muster_error *error)
{
    return writer_write_lines(writer, put_line, limits, output, error);
}

const struct format format_json_lines = {"jsonl", prepare, write_file};
