/* Finding a transport by name. Those that need more than libc are modules, so that one build runs
 * everywhere. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/transport/transport.h"
#include "common/transport/ucx/setup.h"

/* Writes to `out` the directory of the library or program that holds this code. Returns whether it
 * could be found. */
static bool find_own_directory(char out[static PATH_MAX])
{
    Dl_info info;
    struct link_map *object;
    if (!dladdr1(transport_names, &info, (void **)&object, RTLD_DL_LINKMAP))
        return false;
    if (!realpath(object->l_name[0] ? object->l_name : "/proc/self/exe", out))
        return false;
    *strrchr(out, '/') = '\0';
    return true;
}

/* Finds the transport's shared object, NAME.so, relative to this library or program, and loads it.
 * A module is never unloaded, so a second load is only a lookup. */
static int load_module(const char *name, const struct transport **out, struct muster_error *error)
{
    static const char *const places[] = {"muster", "../lib/muster", INSTALLED_MODULES};
    char directory[PATH_MAX];
    if (!find_own_directory(directory))
        return FAIL(error, MUSTER_E_UNSUPPORTED, "cannot tell where Muster is installed");
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char path[PATH_MAX + 128];
        snprintf(path, sizeof path, "%s/%s/%s.so", directory, places[i], name);
        if (access(path, F_OK) != 0)
            continue;
        void *module;
        if (strcmp(name, "ucx") == 0)
            TRY(ucx_load(path, &module, error));
        else
            module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        *out = module ? dlsym(module, "muster_transport") : NULL;
        return *out ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "%s", dlerror());
    }
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "this build has no %s module; install the muster-%s package, or else the "
                "transport's development headers and build again",
                name, name);
}

/* Finds a transport by name, loads its module if it has one, and checks that this machine can use
 * it. */
int transport_find(const char *name, const struct transport **out, struct muster_error *error)
{
    if (strcmp(name, "local") == 0)
        *out = &local_transport;
    else if (strcmp(name, "tcp") == 0)
        *out = &tcp_transport;
    else if (transport_is_module(name))
        TRY(load_module(name, out, error));
    else
        return FAIL(error, MUSTER_E_UNSUPPORTED, "no such transport");
    return (*out)->probe ? (*out)->probe(error) : 0;
}

/* Fails if automatic selection should skip the transport `name` as no faster than plain TCP. That
 * is so only for "ucx", when it would have no RDMA port for the peer of the socket `control`. */
int transport_check_for_auto(const char *name, int control, struct muster_error *error)
{
    if (strcmp(name, "ucx") != 0)
        return 0;
    struct ucx_devices devices;
    return ucx_devices_choose_rdma(control, &devices, error);
}
