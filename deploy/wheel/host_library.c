#include "deploy/wheel/host_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

char muster_load_failure[512];

/* Opens the library of the environment that this module is installed in, or else the host's. A
 * relative RUNPATH would instead lead to any directory, even /tmp, after `pip install --target`. */
static void *open_library(const char *name)
{
    void *loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    if (loaded)
        return loaded;
    Dl_info module;
    const char *python = NULL;
    if (dladdr(muster_load_failure, &module))
        for (const char *at = module.dli_fname; (at = strstr(at, "/lib/python3.")); at++)
            python = at;
    char path[PATH_MAX] = "";
    if (python)
        snprintf(path, sizeof path, "%.*s/lib/%s", (int)(python - module.dli_fname),
                 module.dli_fname, name);
    return dlopen(access(path, F_OK) == 0 ? path : name, RTLD_NOW | RTLD_LOCAL);
}

void host_library_open(const char *name, const struct import *imports, size_t count)
{
    void *library = open_library(name);
    bool is_whole = library;
    for (const struct import *import = imports; is_whole && import < imports + count; import++) {
        /* As the dynamic linker would, so that LD_PRELOAD still works. */
        void *address = dlsym(RTLD_DEFAULT, import->name);
        if (address || (address = dlsym(library, import->name)))
            *import->address = address;
        is_whole = *import->address;
    }
    if (!is_whole)
        snprintf(muster_load_failure, sizeof muster_load_failure, "%s", dlerror());
}
