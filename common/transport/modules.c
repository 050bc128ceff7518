#include "common/transport/modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/transport/ports.h"
#include "common/transport/ucx/setup.h"

enum { MODULE_PATH_BYTES = PATH_MAX + 128 };

struct cures {
    const char *not_built;
    const char *lacks_library;
};

static const struct cures verbs_cures = {
    "install its headers (conda: rdma-core; apt: librdmacm-dev; dnf: rdma-core-devel) and "
    "pkg-config, and build again; or install the muster-verbs package",
    "install rdma-core (conda: rdma-core; apt: librdmacm1 ibverbs-providers; dnf: librdmacm)",
};

static const struct cures ucx_cures = {
    "install its headers (conda: ucx; apt: libucx-dev; dnf: ucx-devel) and pkg-config, and build "
    "again; or install the muster-ucx package",
    "install UCX 1.13 or later (conda: ucx; apt: libucx0; dnf: ucx ucx-ib)",
};

static const struct cures *cures_for(const char *name)
{
    return strcmp(name, "ucx") == 0 ? &ucx_cures : &verbs_cures;
}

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

static int open_module(const char *name, const char *path, const struct transport **out,
                       struct muster_error *error)
{
    void *module;
    if (strcmp(name, "ucx") == 0)
        TRY(ucx_load(path, &module, error));
    else
        module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    /* A wheel's module opens its library itself, and keeps here why it could not. */
    const char *failure = module ? dlsym(module, "muster_load_failure") : NULL;
    if (failure && *failure)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "%s", failure);
    *out = module ? dlsym(module, "muster_transport") : NULL;
    return *out ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "%s", dlerror());
}

/* Writes to `out` where the module is, relative to this library or program. Fails as module_load
 * does if there is none. */
static int find_module(const char *name, char out[static MODULE_PATH_BYTES], const char **cure,
                       struct muster_error *error)
{
    static const char *const places[] = {"muster", "../lib/muster", INSTALLED_MODULES};
    char directory[PATH_MAX];
    if (!find_own_directory(directory)) {
        *cure = "mount /proc, and restart a program whose files were replaced";
        return FAIL(error, MUSTER_E_UNSUPPORTED, "cannot tell where Muster is installed");
    }
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(out, MODULE_PATH_BYTES, "%s/%s/%s.so", directory, places[i], name);
        if (access(out, F_OK) == 0)
            return 0;
    }
    *cure = cures_for(name)->not_built;
    return FAIL(error, MUSTER_E_UNSUPPORTED, "this build has no %s module", name);
}

int module_load(const char *name, const struct transport **out, const char **cure,
                struct muster_error *error)
{
    char path[MODULE_PATH_BYTES];
    TRY(find_module(name, path, cure, error));
    if (open_module(name, path, out, error) == 0)
        return 0;
    *cure = cures_for(name)->lacks_library;
    error_prefix(error, "the %s module is built, but a library is missing or too old: ", name);
    return MUSTER_E_UNSUPPORTED;
}

/* The transport that this host's RDMA ports are meant for, or NULL if there is none. An Ethernet
 * port with no address does not count, since a cloud's accelerated NIC looks so. */
static const char *transport_for_ports(const struct rdma_settings *settings)
{
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = ports_list("/sys", settings, NULL, ports);
    bool has_other_fabric = false;
    for (const struct rdma_port *port = ports; port < ports + count; port++) {
        if (port->obstacle == PORT_USABLE && (port->kind == PORT_INFINIBAND || port->address.size))
            return "verbs";
        has_other_fabric |= port->obstacle == PORT_NOT_VERBS;
    }
    return has_other_fabric && ucx_host_has_fabric() ? "ucx" : NULL;
}

int module_check_for_rdma(uint32_t allowed, struct muster_error *error)
{
    struct rdma_settings settings;
    TRY(rdma_settings_load(&settings, error));
    const char *name = transport_for_ports(&settings);
    char path[MODULE_PATH_BYTES];
    const char *cure;
    struct muster_error cause;
    if (!name || !(allowed & transport_bit(name)) || find_module(name, path, &cure, &cause) == 0)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED, "this host has RDMA that Muster cannot use: %s; %s",
                cause.message, cure);
}
