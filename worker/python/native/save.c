/* Writes the formats that need no other library, with the code that `muster export` uses. */
#include "worker/python/native/native.h"

#include "worker/formats/registry.h"

enum { SIGNAL_INTERVAL_MS = 100 };

struct signal_check {
    struct worker *worker;
    int64_t next_check_ms;
};

/* The output's on_progress hook: fails a save if Ctrl-C was pressed or the worker is closing. Reads
 * that are answered quickly never check for that themselves. */
static int check_for_signals(const struct output *output, struct muster_error *error)
{
    struct signal_check *check = output->context;
    if (clock_ms() < check->next_check_ms)
        return 0;
    check->next_check_ms = clock_ms() + SIGNAL_INTERVAL_MS;
    return worker_is_interrupted(check->worker)
               ? FAIL(error, MUSTER_E_INTERRUPTED, "saving was interrupted")
               : 0;
}

/* Writes every row and column of the result to the output, as one file of that format. */
static int write_all_rows(muster_result *result, const struct format *format, struct output *output,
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
    struct signal_check check = {worker};
    int guards_formulas, can_seek;
    struct output output = {.on_progress = check_for_signals, .context = &check};
    if (!PyArg_ParseTuple(arguments, "spips", &name, &guards_formulas, &output.descriptor,
                          &can_seek, &output.name))
        return NULL;
    output.can_seek = can_seek;
    const struct file_format *format = file_format_find(name);
    if (!format || !format->native)
        return raise_invalid("there is no format \"%s\"", name);
    const struct format *writer = file_format_writer(format, guards_formulas);
    struct call call;
    if (!CALL(&call, worker, write_all_rows(result, writer, &output, &call.error)))
        return NULL;
    Py_RETURN_NONE;
}
