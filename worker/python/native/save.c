/* Result.write: the formats that need no other library, by the code that `muster export` uses. */
#include "worker/python/native/native.h"

#include "worker/formats/writer.h"

enum { SIGNAL_INTERVAL_MS = 100 };

struct saving {
    struct worker *worker;
    int64_t next_check_ms;
};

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
    int status = writer_init(&writer, format, result, &layout, error);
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
