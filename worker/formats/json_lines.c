/* JSON Lines: an object for each row, with dicts as objects inside it. */
#include "common/base/json_string.h"
#include "common/columns/json.h"
#include "worker/formats/writer.h"

/* A column's key, quoted and with its colon, ready to be copied into every row. */
struct quoted_key {
    size_t size;
    char text[2 * MAX_NAME_BYTES + 3];
};

/* Quotes each exported column's key for JSON once, and keeps them in writer->plan for every row to
 * copy. */
static int prepare_quoted_keys(struct writer *writer, struct muster_error *error)
{
    struct buffer *text = &writer->scratch;
    for (size_t position = 0; position < writer->layout->count; position++) {
        const char *key = writer->layout->columns[position].key;
        text->size = 0;
        json_put_string(text, key, strlen(key), JSON_ESCAPE_REQUIRED);
        buffer_put_text(text, ":");
        struct quoted_key *quoted = buffer_extend(&writer->plan, sizeof *quoted);
        if (!quoted || text->failed)
            return FAIL_MEMORY(error);
        if (text->size > sizeof quoted->text)
            return FAIL(error, MUSTER_E_PROTOCOL, "a column's name holds control characters");
        quoted->size = text->size;
        memcpy(quoted->text, text->data, text->size);
    }
    return 0;
}

/* Appends to the writer's output buffer a JSON object with one row's values in the exported columns
 * from position `first` up to `end`. Fails if a column of JSON holds text that is not JSON. */
static int put_object(struct writer *writer, size_t first, size_t end, int64_t row,
                      struct muster_error *error)
{
    const struct quoted_key *keys = (const struct quoted_key *)writer->plan.data;
    struct buffer *out = &writer->pending;
    buffer_put_text(out, "{");
    for (size_t position = first, next; position < end; position = next) {
        next = writer->layout->columns[position].end;
        const struct column *column = &writer->cursor.columns[position];
        buffer_put(out, keys[position].text, keys[position].size);
        struct cell cell;
        if (!column_cell(column, row, &cell))
            buffer_put_text(out, "null");
        else if (column->type == MUSTER_DICT)
            TRY(put_object(writer, position + 1, next, row, error));
        else if (!json_put_cell(out, &cell))
            return writer_fail_invalid_json(writer, position, row, error);
        if (next < end)
            buffer_put_text(out, ",");
    }
    buffer_put_text(out, "}");
    return 0;
}

/* Appends one row, as a JSON object and a newline, to the writer's output buffer. `row` counts from
 * the start of the batch last fetched. Fails if a column of JSON holds text that is not JSON. */
static int put_json_line(struct writer *writer, int64_t row, struct muster_error *error)
{
    TRY(put_object(writer, 0, writer->layout->count, row, error));
    buffer_put_text(&writer->pending, "\n");
    return 0;
}

/* Writes the next rows, as one JSON object a line, until the file reaches its limit of rows or
 * bytes. */
static int write_json_lines_file(struct writer *writer, struct file_limits limits,
                                 struct output *output, struct muster_error *error)
{
    return writer_write_lines(writer, put_json_line, limits, output, error);
}

const struct format format_json_lines = {prepare_quoted_keys, write_json_lines_file};
