/* The module, and its functions that read settings. */
#include "worker/python/native/native.h"

#include "common/base/launcher.h"
#include "common/base/setting.h"

/* For Python: converts the text of a setting, such as "10m", to seconds. The second argument names
 * the setting in the Invalid that bad text raises. */
static PyObject *parse_duration(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *text;
    const char *source;
    int64_t duration_ms;
    struct muster_error error;
    if (!PyArg_ParseTuple(arguments, "ss", &text, &source))
        return NULL;
    if (setting_duration(text, source, 1, &duration_ms, &error) != 0)
        return raise_error(&error);
    return PyFloat_FromDouble(seconds_of(duration_ms));
}

/* Whether the launcher's variables say that the job has several hosts, or None if they do not say.
 */
static PyObject *job_spans_hosts(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    bool spans_hosts;
    return launcher_spans_hosts(&spans_hosts) ? PyBool_FromLong(spans_hosts) : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"parse_duration", parse_duration, METH_VARARGS},
    {"job_spans_hosts", job_spans_hosts, METH_NOARGS},
    {NULL},
};

#pragma GCC visibility push(default)
PyMODINIT_FUNC PyInit__native(void) // NOLINT(bugprone-reserved-identifier): Python's naming
{
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "muster._native", NULL, -1,
                                            functions};
    PyTypeObject *const types[] = {&worker_type, &dataset_type, &push_ids_type,  &result_type,
                                   &tensor_type, &memory_type,  &draft_file_type};
    PyObject *module = PyModule_Create(&definition);
    bool made = module && add_constants(module) && add_process_functions(module);
    for (size_t i = 0; made && i < COUNT_OF(types); i++)
        made = PyModule_AddType(module, types[i]) == 0;
    if (!made)
        Py_CLEAR(module);
    return module;
}
#pragma GCC visibility pop
