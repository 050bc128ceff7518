/* Result.write: the formats that need no other library, by the code that `muster export` uses. */
#include "worker/python/native/native.h"

#include "worker/formats/writer.h"

enum { SIGNAL_INTERVAL_MS = 100 };

struct saving {
    struct worker *worker;
    int64_t next_check_ms;
};

static int read_batch(void *result, int64_t first_row, const uint32_t *fields, size_t field_count,
                      struct row_batch *out, struct muster_error *error)
{
    struct muster_batch *batch;
    TRY(muster_read(result, first_row, fields, field_count, &batch, error));
    *out = (struct row_batch){batch->rows, batch->columns, batch};
    return 0;
}

static void release_batch(void *batch)
{
    muster_batch_free(batch);
}

/* Reads that are answered quickly never look for signals themselves. */
static int check_in(const struct output *output, struct muster_error *error)
{
    struct saving *saving = output->context;
    if (clock_ms() < saving->next_check_ms)
        return 0;
    saving->next_check_ms = clock_ms() + SIGNAL_INTERVAL_MS;
    return worker_is_interrupted(saving->worker)
               ? FAIL(error, MUSTER_E_INTERRUPTED, "saving was interrupted")
               : 0;
}

static int write_all(muster_result *result, const struct format *format, struct output *output,
                     struct muster_error *error)
{
    struct layout layout;
    TRY(layout_init(&layout, muster_summary(result), NULL, 0, error));
    struct writer writer;
    const struct row_source source = {read_batch, release_batch, result};
    int status = writer_init(&writer, format, &source, &layout, error);
    if (status == 0)
        status = writer_write_file(&writer, NO_FILE_LIMITS, output, error);
    writer_free(&writer);
    layout_free(&layout);
    return status;
}

PyObject *save_result(struct worker *worker, muster_result *result, PyObject *arguments)
{
    const char *name;
    struct saving saving = {worker};
    struct output output = {.can_seek = true, .check_in = check_in, .context = &saving};
    if (!PyArg_ParseTuple(arguments, "sis", &name, &output.descriptor, &output.name))
        return NULL;
    const struct format *format = format_find(name);
    if (!format)
        return raise_invalid("there is no format \"%s\"", name);
    struct call call;
    if (!CALL(&call, worker, write_all(result, format, &output, &call.error)))
        return NULL;
    Py_RETURN_NONE;
}
