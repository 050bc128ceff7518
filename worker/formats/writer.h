/* Writes a result's rows as JSON Lines, CSV or safetensors, holding a few megabytes at a time.
 * docs/export.md says how each kind of column comes out. */
#ifndef WORKER_FORMATS_WRITER_H
#define WORKER_FORMATS_WRITER_H

#include "worker/formats/cursor.h"
#include "worker/formats/output.h"

/* A file ends with the row that makes it reach either limit. */
struct file_limits {
    int64_t rows;
    uint64_t bytes;
};

#define NO_FILE_LIMITS ((struct file_limits){INT64_MAX, UINT64_MAX})

struct writer {
    const struct format *format;
    const struct layout *layout;
    int64_t next_row;
    struct cursor cursor; /* reads every column */
    struct cursor sizing; /* reads the columns whose rows vary in size, for safetensors' header */
    struct buffer plan;   /* whatever the format's `prepare` computed from the layout */
    struct buffer pending, scratch;
};

struct format {
    int (*prepare)(struct writer *writer, struct muster_error *error);
    /* Writes one file, from next_row on, and counts its rows in the output. At least `limits.rows`
     * rows remain. */
    int (*write)(struct writer *writer, struct file_limits limits, struct output *output,
                 struct muster_error *error);
    bool guards_formulas; /* whether text that a spreadsheet would run gets a leading apostrophe */
};

extern const struct format format_json_lines, format_csv, format_unguarded_csv, format_safetensors;

/* Makes a writer of the result's rows, with the layout's columns, in that format. Fails for columns
 * that the format cannot hold. Call writer_free even if this fails. */
int writer_init(struct writer *writer, const struct format *format, muster_result *result,
                const struct layout *layout, struct muster_error *error);

void writer_free(struct writer *writer);

/* Writes one whole file to the output, with as many of the next rows as the limits allow: at least
 * one, if any are left. Counts them in output->rows, and moves the writer past them. */
int writer_write_file(struct writer *writer, struct file_limits limits, struct output *output,
                      struct muster_error *error);

/* Appends one row's line to the writer's `pending`. `row` counts from the start of the cursor's
 * batch. */
typedef int line_encoder(struct writer *writer, int64_t row, struct muster_error *error);

/* Writes what the writer has buffered, such as a header, and then a line from `encode` for each of
 * the next rows, until the file reaches its limit of rows or bytes. Counts the rows in
 * output->rows. */
int writer_write_lines(struct writer *writer, line_encoder *encode, struct file_limits limits,
                       struct output *output, struct muster_error *error);

/* Fails with an error that names the row and column whose text was pushed as JSON but is not. */
int writer_fail_invalid_json(const struct writer *writer, size_t position, int64_t row,
                             struct muster_error *error);

#endif
