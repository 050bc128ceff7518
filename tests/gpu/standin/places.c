#include "tests/gpu/standin/places.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *_Atomic nearest_nic;

void place_gpu_beside(const char *nic)
{
    nearest_nic = nic;
}

__attribute__((visibility("default"))) char *realpath(const char *name, char *resolved)
{
    const char *nic = nearest_nic;
    const char *place = NULL;
    if (nic && strncmp(name, "/sys/class/infiniband/", 22) == 0)
        place = strstr(name, nic) ? "pci0000:17/root/switch/b/nic" : "pci0000:97/root/nic";
    if (nic && strcmp(name, "/sys/bus/pci/devices/ffff:a0:00.0") == 0)
        place = "pci0000:17/root/switch/a/gpu";
    if (place) {
        snprintf(resolved, PATH_MAX, "/sys/devices/%s", place);
        return resolved;
    }
    char *(*real)(const char *, char *);
    *(void **)&real = dlvsym(RTLD_NEXT, "realpath", "GLIBC_2.3");
    return real(name, resolved);
}
