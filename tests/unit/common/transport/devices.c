/* Which devices UCX is given, on machines that a directory stands in for. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/transport/ucx/setup.h"
#include "tests/support/c/expect.h"

static char sysfs[] = "/tmp/muster-sysfs-XXXXXX";

/* Writes a file of the NIC's first port in the mock sysfs, and creates its directories. */
static void write_port_attribute(const char *nic, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/class/infiniband/%s/ports/1/%s", sysfs, nic, name);
    for (char *slash = path + sizeof sysfs; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    TRUE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* Adds an RDMA device with one port to the mock sysfs. */
static void add_nic(const char *nic, const char *state, const char *layer, const char *interface)
{
    write_port_attribute(nic, "state", state);
    write_port_attribute(nic, "link_layer", layer);
    write_port_attribute(nic, "gid_attrs/ndevs/0", interface);
}

/* Checks that UCX is given exactly those devices for a connection on that interface. */
static void expect_devices(const char *interface, const char *names)
{
    struct ucx_devices devices;
    ucx_devices_for(sysfs, interface, &devices);
    SAME_TEXT(devices.names, names);
    EQUAL(devices.fabric, strcmp(interface, names) != 0);
}

/* Deletes one file or empty directory, for nftw. */
static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where)
{
    (void)about, (void)kind, (void)where;
    return remove(path);
}

Test(devices, are_the_interfaces_own_or_else_those_that_need_no_address)
{
    TRUE(mkdtemp(sysfs));
    expect_devices("eth0", "eth0");

    add_nic("mlx5_0", "4: ACTIVE", "Ethernet", "eth1");
    add_nic("mlx5_1", "1: DOWN", "InfiniBand", "");
    add_nic("rxe0", "4: ACTIVE", "Ethernet", "eth0");
    expect_devices("eth0", "eth0");
    expect_devices("eth1", "eth1,mlx5_0:1");

    add_nic("mlx5_2", "4: ACTIVE", "InfiniBand", "");
    add_nic("rdmap16s27", "4: ACTIVE", "Unspecified", "");
    expect_devices("eth0", "eth0,mlx5_2:1,rdmap16s27:1");
    expect_devices("eth1", "eth1,mlx5_0:1");
    EQUAL(nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}
