#include "worker/formats/writer.h"

#include <inttypes.h>

#include "common/base/decimal.h"

/* Small enough to still be in the cache when the kernel copies it. */
enum { PENDING_BYTES = 256 * KIB };

int writer_init(struct writer *writer, const struct format *format, muster_result *result,
                const struct layout *layout, struct muster_error *error)
{
    *writer = (struct writer){.format = format, .layout = layout};
    decimal_prepare();
    TRY(cursor_init(&writer->cursor, result, layout, error));
    TRY(cursor_init(&writer->sizing, result, layout, error));
    for (size_t position = 0; position < layout->count; position++)
        cursor_select_column(&writer->cursor, position);
    TRY(format->prepare(writer, error));
    return writer->plan.failed ? FAIL_MEMORY(error) : 0;
}

void writer_free(struct writer *writer)
{
    buffer_free(&writer->scratch);
    buffer_free(&writer->pending);
    buffer_free(&writer->plan);
    cursor_free(&writer->sizing);
    cursor_free(&writer->cursor);
}

int writer_write_file(struct writer *writer, struct file_limits limits, struct output *output,
                      struct muster_error *error)
{
    limits.rows = MIN(limits.rows, writer->layout->summary->rows - writer->next_row);
    writer->pending.size = 0;
    TRY(writer->format->write(writer, limits, output, error));
    writer->next_row += output->rows;
    return 0;
}

/* Writes the bytes that the writer has buffered to the output, and empties its buffer. */
static int flush_pending(struct writer *writer, struct output *output, struct muster_error *error)
{
    if (writer->pending.failed || writer->scratch.failed)
        return FAIL_MEMORY(error);
    TRY(output_write(output, writer->pending.data, writer->pending.size, error));
    writer->pending.size = 0;
    return 0;
}

int writer_write_lines(struct writer *writer, line_encoder *encode, struct file_limits limits,
                       struct output *output, struct muster_error *error)
{
    while (output->rows < limits.rows) {
        int64_t row = writer->next_row + output->rows++;
        TRY(cursor_seek(&writer->cursor, row, error));
        TRY(encode(writer, row - writer->cursor.first_row, error));
        if (output->bytes + writer->pending.size >= limits.bytes || writer->pending.failed)
            break;
        if (writer->pending.size >= PENDING_BYTES)
            TRY(flush_pending(writer, output, error));
    }
    return flush_pending(writer, output, error);
}

int writer_fail_invalid_json(const struct writer *writer, size_t position, int64_t row,
                             struct muster_error *error)
{
    return FAIL(error, MUSTER_E_MISMATCH,
                "row %" PRId64 " of column \"%s\" was pushed as JSON but is not; leave the column "
                "out, or choose Parquet, which holds it as text",
                writer->cursor.first_row + row, writer->layout->columns[position].path);
}
