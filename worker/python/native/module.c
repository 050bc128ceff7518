/* The module, and its functions that need no connection. */
#include "worker/python/native/native.h"

#include <sys/mman.h>

#include "common/base/launcher.h"
#include "common/base/program.h"
#include "common/base/setting.h"
#include "common/base/standard_descriptors.h"
#include "common/columns/logical.h"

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

/* For Python: whether the launcher's variables say that a job of that many ranks has several hosts,
 * or None if they do not say. */
static PyObject *job_spans_hosts(PyObject *module, PyObject *arguments)
{
    (void)module;
    int32_t world_size;
    if (!PyArg_ParseTuple(arguments, "i", &world_size))
        return NULL;
    bool spans_hosts;
    return launcher_spans_hosts(world_size, &spans_hosts) ? PyBool_FromLong(spans_hosts)
                                                          : Py_NewRef(Py_None);
}

/* For Python: the rank and the world size that the environment gives. */
static PyObject *rank_from_environment(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    int32_t rank, world_size;
    struct muster_error error;
    if (launcher_read_rank(&rank, &world_size, &error) != 0)
        return raise_error(&error);
    return Py_BuildValue("ii", rank, world_size);
}

/* For Python: "LAUNCHER-HASH", which the launcher's environment gives all the ranks of this run
 * and no others, or None. Takes the world size. */
static PyObject *identify_launch(PyObject *module, PyObject *arguments)
{
    (void)module;
    int32_t world_size;
    if (!PyArg_ParseTuple(arguments, "i", &world_size))
        return NULL;
    char id[LAUNCH_ID_BYTES];
    return launcher_identify_launch(world_size, id) ? PyUnicode_FromString(id) : Py_NewRef(Py_None);
}

/* For Python: the bytes of program_describe, given this process's rank and world size. */
static PyObject *describe_program(PyObject *module, PyObject *arguments)
{
    (void)module;
    int32_t rank, world_size;
    if (!PyArg_ParseTuple(arguments, "ii", &rank, &world_size))
        return NULL;
    uint32_t words[MAX_PROGRAM_WORDS];
    size_t count = program_describe(rank, world_size, words).count;
    return PyBytes_FromStringAndSize((const char *)words, (Py_ssize_t)(count * sizeof *words));
}

/* For Python: calls programs_differ with two results of describe_program. */
static PyObject *compare_programs(PyObject *module, PyObject *arguments)
{
    (void)module;
    const uint32_t *a, *b;
    Py_ssize_t a_size, b_size;
    if (!PyArg_ParseTuple(arguments, "y#y#", &a, &a_size, &b, &b_size))
        return NULL;
    return PyBool_FromLong(programs_differ((struct program){a, (size_t)a_size / sizeof *a},
                                           (struct program){b, (size_t)b_size / sizeof *b}));
}

/* For Python: a string that identifies this start of the ranks by torchrun on this host, and
 * differs after a restart. None if they were not started by torchrun. */
static PyObject *torchrun_attempt(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    char id[LAUNCH_ID_BYTES];
    return launcher_identify_attempt(id) ? PyUnicode_FromString(id) : Py_NewRef(Py_None);
}

/* For Python: the logical type that holds the values of two others, or "" if there is none. */
static PyObject *merge_logical_types(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *a;
    const char *b;
    if (!PyArg_ParseTuple(arguments, "ss", &a, &b))
        return NULL;
    char merged[MAX_LOGICAL_TYPE_BYTES + 1];
    bool fits = strlen(a) < sizeof merged && logical_merge(a, b, merged);
    return PyUnicode_FromString(fits ? merged : "");
}

/* For Python, of which some builds lack os.memfd_create: the descriptor, above the standard ones,
 * of a new file in memory. Takes its name. */
static PyObject *create_memory_file(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    standard_descriptors_reserve();
    int file = memfd_create(name, MFD_CLOEXEC);
    return file < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(file);
}

static PyMethodDef functions[] = {
    {"create_memory_file", create_memory_file, METH_VARARGS},
    {"merge_logical_types", merge_logical_types, METH_VARARGS},
    {"parse_duration", parse_duration, METH_VARARGS},
    {"job_spans_hosts", job_spans_hosts, METH_VARARGS},
    {"rank_from_environment", rank_from_environment, METH_NOARGS},
    {"identify_launch", identify_launch, METH_VARARGS},
    {"describe_program", describe_program, METH_VARARGS},
    {"programs_differ", compare_programs, METH_VARARGS},
    {"torchrun_attempt", torchrun_attempt, METH_NOARGS},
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
    bool made = module && add_constants(module) && add_process_functions(module) &&
                add_sigterm_functions(module) && add_encryption_functions(module);
    for (size_t i = 0; made && i < COUNT_OF(types); i++)
        made = PyModule_AddType(module, types[i]) == 0;
    if (!made)
        Py_CLEAR(module);
    return module;
}
#pragma GCC visibility pop
