/* Loads the ucx module. UCX reads some settings in its constructors, so only the environment can
 * give them. setenv could crash another thread that is in getenv, and would pass them on to child
 * processes. So `environ` points at a longer copy for as long as the load takes. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/transport/ucx/setup.h"

static const char *const default_settings[] = {
    "UCX_ERROR_SIGNALS=",  /* no handlers for SEGV, BUS, ILL and FPE */
    "UCX_DEBUG_SIGNO=0",   /* nor for HUP */
    "UCX_MEM_EVENTS=n",    /* mmap, munmap, madvise and brk stay as they are */
    "UCX_LOG_LEVEL=fatal", /* it would write to the program's standard output */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Made once and never freed, since another thread may still be reading it. */
static char **extended;

/* Whether the environment has the variable of `setting`, which is "NAME=VALUE", with any value. */
static bool is_set(char *const *environment, const char *setting)
{
    for (; environment && *environment; environment++)
        if (strncmp(*environment, setting, strcspn(setting, "=") + 1) == 0)
            return true;
    return false;
}

/* Whether the user's environment overrides `setting`, one of Muster's default UCX variables.
 * UCX_HANDLE_ERRORS overrides UCX_ERROR_SIGNALS too, since it needs the signal handlers. */
static bool is_overridden_by_user(char *const *environment, const char *setting)
{
    return is_set(environment, setting) ||
           (setting == default_settings[0] && is_set(environment, "UCX_HANDLE_ERRORS="));
}

/* Returns a new array with the environment's entries, Muster's default UCX variables that the user
 * has not overridden, and closing NULLs: `*length` entries in all. A duplicate of them follows, by
 * which the caller can detect later changes. Returns NULL if there is no memory. */
static char **extend_environment(char *const *environment, size_t *length)
{
    size_t count = 0;
    while (environment && environment[count])
        count++;
    *length = count + COUNT_OF(default_settings) + 1;
    char **copy = calloc(2 * *length, sizeof *copy);
    if (!copy)
        return NULL;
    for (size_t i = 0; i < count; i++)
        copy[i] = environment[i];
    for (size_t i = 0; i < COUNT_OF(default_settings); i++)
        if (!is_overridden_by_user(environment, default_settings[i]))
            copy[count++] = (char *)default_settings[i];
    memcpy(copy + *length, copy, *length * sizeof *copy);
    return copy;
}

/* Opens the library at `path` while `environ` also holds those of Muster's default UCX variables
 * that the user has not overridden. Returns the dlopen handle, or NULL after a failure. */
static void *load_with_settings(const char *path, struct muster_error *error)
{
    char **original = environ;
    size_t length;
    extended = extend_environment(original, &length);
    if (!extended) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    __atomic_store_n(&environ, extended, __ATOMIC_RELEASE); /* the entries before the pointer */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        error_set(error, MUSTER_E_UNSUPPORTED, "%s", dlerror());
    /* If the program changed its environment meanwhile, going back would undo that. */
    if (environ == extended && memcmp(extended, extended + length, length * sizeof *extended) == 0)
        environ = original;
    return library;
}

int ucx_load(const char *path, void **out, struct muster_error *error)
{
    static void *library;
    static struct muster_error failure;
    pthread_mutex_lock(&lock);
    if (!extended)
        library = load_with_settings(path, &failure);
    *out = library;
    int status = library ? 0 : error_copy(error, &failure);
    pthread_mutex_unlock(&lock);
    return status;
}
