/* C's enums, limits and file formats as attributes of the module, so Python repeats none. */
#include "worker/python/native/native.h"

#include "common/base/limits.h"
#include "common/columns/schema.h"
#include "worker/formats/registry.h"

struct enum_member {
    const char *name; /* without its prefix; NULL ends a list */
    long value;
};

#define MEMBER(prefix, name)                                                                       \
    {                                                                                              \
#name, prefix##name                                                                        \
    }

static const struct enum_member statuses[] = {
    MEMBER(MUSTER_E_, INVALID),
    MEMBER(MUSTER_E_, LIMIT),
    MEMBER(MUSTER_E_, NO_MEMORY),
    MEMBER(MUSTER_E_, TIMEOUT),
    MEMBER(MUSTER_E_, INTERRUPTED),
    MEMBER(MUSTER_E_, DISCONNECTED),
    MEMBER(MUSTER_E_, DENIED),
    MEMBER(MUSTER_E_, PROTOCOL),
    MEMBER(MUSTER_E_, MISMATCH),
    MEMBER(MUSTER_E_, INCOMPLETE),
    MEMBER(MUSTER_E_, CONFLICT),
    MEMBER(MUSTER_E_, SUPERSEDED),
    MEMBER(MUSTER_E_, NOT_FOUND),
    MEMBER(MUSTER_E_, UNSUPPORTED),
    MEMBER(MUSTER_E_, SYSTEM),
    MEMBER(MUSTER_E_, METRIC),
    {NULL},
};

static const struct enum_member column_types[] = {
    MEMBER(MUSTER_, NULL),
    MEMBER(MUSTER_, BOOL),
    MEMBER(MUSTER_, I8),
    MEMBER(MUSTER_, I16),
    MEMBER(MUSTER_, I32),
    MEMBER(MUSTER_, I64),
    MEMBER(MUSTER_, U8),
    MEMBER(MUSTER_, U16),
    MEMBER(MUSTER_, U32),
    MEMBER(MUSTER_, U64),
    MEMBER(MUSTER_, F16),
    MEMBER(MUSTER_, BF16),
    MEMBER(MUSTER_, F32),
    MEMBER(MUSTER_, F64),
    MEMBER(MUSTER_, TEXT),
    MEMBER(MUSTER_, BYTES),
    MEMBER(MUSTER_, JSON),
    MEMBER(MUSTER_, DICT),
    {NULL},
};

static const struct enum_member column_flags[] = {
    MEMBER(MUSTER_, RAGGED), MEMBER(MUSTER_, REPEAT), MEMBER(MUSTER_, WIDEN), {NULL}};

static const struct enum_member conflict_policies[] = {MEMBER(MUSTER_CONFLICT_, AUTO),
                                                       MEMBER(MUSTER_CONFLICT_, WARN),
                                                       MEMBER(MUSTER_CONFLICT_, ERROR),
                                                       {NULL}};

static const struct enum_member claims[] = {MEMBER(MUSTER_CLAIM_, ASK),
                                            MEMBER(MUSTER_CLAIM_, OFFER),
                                            MEMBER(MUSTER_CLAIM_, STANDBY),
                                            {NULL}};

static const struct enum_member field_flags[] = {MEMBER(MUSTER_FIELD_, REPEATED),
                                                 MEMBER(MUSTER_FIELD_, INCLUDES_DROPPED),
                                                 MEMBER(MUSTER_FIELD_, MISSING_ELEMENTS),
                                                 {NULL}};

/* Adds an enum to the module, as a dict from its members' names to their values. Returns false with
 * an exception set. */
static bool add_enum(PyObject *module, const char *name, const struct enum_member *members)
{
    PyObject *dict = PyDict_New();
    bool added = dict && PyModule_AddObjectRef(module, name, dict) == 0;
    for (; added && members->name; members++) {
        PyObject *value = PyLong_FromLong(members->value);
        added = value && PyDict_SetItemString(dict, members->name, value) == 0;
        Py_XDECREF(value);
    }
    Py_XDECREF(dict);
    return added;
}

/* Adds ".suffix": (the format's name, whether pyarrow writes it) to a dict. Returns false with an
 * exception set. */
static bool add_suffix(PyObject *dict, const char *suffix, const struct file_format *format)
{
    PyObject *key = PyUnicode_FromFormat(".%s", suffix);
    PyObject *value =
        key ? Py_BuildValue("sN", format->name, PyBool_FromLong(!format->native)) : NULL;
    bool added = value && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(value);
    Py_XDECREF(key);
    return added;
}

/* Adds FILE_FORMATS to the module: a dict from each file suffix to its format's name and whether
 * pyarrow writes it. Returns false with an exception set. */
static bool add_file_formats(PyObject *module)
{
    PyObject *dict = PyDict_New();
    bool added = dict && PyModule_AddObjectRef(module, "FILE_FORMATS", dict) == 0;
    for (const struct file_format *format = file_formats; added && format->name; format++)
        added = add_suffix(dict, format->name, format) &&
                (!format->other_suffix || add_suffix(dict, format->other_suffix, format));
    Py_XDECREF(dict);
    return added;
}

bool add_constants(PyObject *module)
{
    return add_enum(module, "STATUSES", statuses) &&
           add_enum(module, "COLUMN_TYPES", column_types) &&
           add_enum(module, "COLUMN_FLAGS", column_flags) && add_enum(module, "CLAIMS", claims) &&
           add_enum(module, "CONFLICT_POLICIES", conflict_policies) &&
           add_enum(module, "FIELD_FLAGS", field_flags) && add_file_formats(module) &&
           PyModule_AddStringConstant(module, "VERSION", muster_version()) == 0 &&
           PyModule_AddStringMacro(module, DEFAULT_KEY) == 0 &&
           PyModule_AddStringConstant(module, "PADDING_COLUMN", MUSTER_PADDING_COLUMN) == 0 &&
           PyModule_AddStringMacro(module, ORIGIN_COLUMN) == 0 &&
           PyModule_AddIntConstant(module, "DEFAULT_TIMEOUT", MUSTER_DEFAULT_TIMEOUT) == 0 &&
           PyModule_AddIntMacro(module, MAX_DURATION_MS) == 0 &&
           PyModule_AddIntMacro(module, MAX_WORLD_SIZE) == 0 &&
           PyModule_AddIntMacro(module, MAX_COLUMNS) == 0 &&
           PyModule_AddIntMacro(module, MAX_NAME_BYTES) == 0 &&
           PyModule_AddIntMacro(module, MAX_PUSH_BYTES) == 0 &&
           PyModule_AddIntMacro(module, MAX_NESTING) == 0;
}
