#include "tests/unit/common/transport/mock_node.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/base.h"
#include "tests/support/c/expect.h"

enum { GID_TABLE_SIZE = 48, PKEY_TABLE_SIZE = 4, NAME_BYTES = 256 };

#define FORMAT(...) format_name((char[NAME_BYTES]){0}, __VA_ARGS__)

const char *const mock_gpus[MOCK_GPUS] = {"0000:1B:00.0", "0000:1F:00.0", "0000:3B:00.0",
                                          "0000:3F:00.0", "0000:9B:00.0", "0000:9F:00.0",
                                          "0000:BB:00.0", "0000:BF:00.0"};

static struct {
    struct ifaddrs link;
    char name[IF_NAMESIZE];
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } address, netmask;
} addresses[64];
static size_t address_count;

static const char *format_name(char *out, const char *format, ...) PRINTF_LIKE(2);

static const char *format_name(char *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out, NAME_BYTES, format, arguments);
    va_end(arguments);
    return out;
}

int getifaddrs(struct ifaddrs **ifap)
{
    *ifap = &addresses[0].link;
    int (*real)(struct ifaddrs **);
    *(void **)&real = dlsym(RTLD_NEXT, "getifaddrs");
    return address_count ? 0 : real(ifap);
}

void freeifaddrs(struct ifaddrs *ifa)
{
    void (*real)(struct ifaddrs *);
    *(void **)&real = dlsym(RTLD_NEXT, "freeifaddrs");
    if (ifa != &addresses[0].link)
        real(ifa);
}

void mock_add_address(const char *interface, const char *ip, int prefix_bits)
{
    TRUE(address_count < COUNT_OF(addresses));
    __auto_type added = &addresses[address_count];
    bool six = strchr(ip, ':') != NULL;
    added->address.any.sa_family = added->netmask.any.sa_family = six ? AF_INET6 : AF_INET;
    void *bytes = six ? (void *)&added->address.six.sin6_addr : &added->address.four.sin_addr;
    uint8_t *mask = six ? (void *)&added->netmask.six.sin6_addr : &added->netmask.four.sin_addr;
    EQUAL(inet_pton(added->address.any.sa_family, ip, bytes), 1);
    for (int bit = 0; bit < prefix_bits; bit++)
        mask[bit / 8] |= 0x80 >> bit % 8;
    snprintf(added->name, sizeof added->name, "%s", interface);
    added->link = (struct ifaddrs){.ifa_name = added->name,
                                   .ifa_flags = IFF_UP | IFF_RUNNING,
                                   .ifa_addr = &added->address.any,
                                   .ifa_netmask = &added->netmask.any};
    if (address_count++ > 0)
        added[-1].link.ifa_next = &added->link;
}

/* Makes `name` in `directory` a symbolic link to the PCI device at `place`. */
static void link_to_device(const char *directory, const char *name, const char *place)
{
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s", mock_sysfs_path("devices", place));
    EQUAL(symlink(target, mock_sysfs_path(directory, name)), 0);
}

void mock_add_pci_device(const char *place, int numa_node)
{
    mock_sysfs_write(FORMAT("devices/%s", place), "numa_node", FORMAT("%d", numa_node));
    link_to_device("bus/pci/devices", strrchr(place, '/') + 1, place);
}

void mock_port_write(const char *nic, const char *name, const char *text)
{
    mock_sysfs_write(FORMAT("class/infiniband/%s/ports/1", nic), name, text);
}

void mock_add_nic(const char *nic, const char *place, const char *link_layer)
{
    const char *directory = FORMAT("class/infiniband/%s", nic);
    if (place)
        link_to_device(directory, "device", place);
    mock_sysfs_write(directory, "node_type", "1: CA");
    mock_port_write(nic, "state", "4: ACTIVE");
    mock_port_write(nic, "link_layer", link_layer);
    mock_port_write(nic, "rate", "400 Gb/sec (4X NDR)");
    mock_port_write(nic, "lid", "0x0");
    mock_port_write(nic, "pkeys/0", "0xffff");
    bool is_ethernet = strcmp(link_layer, "Ethernet") == 0;
    for (int i = 1; i < PKEY_TABLE_SIZE && !is_ethernet; i++)
        mock_port_write(nic, FORMAT("pkeys/%d", i), "0x0000");
    for (int i = 0; i < (is_ethernet ? GID_TABLE_SIZE : 1); i++)
        mock_port_write(nic, FORMAT("gids/%d", i), "0000:0000:0000:0000:0000:0000:0000:0000");
    /* The kernel numbers these, but nothing may rely on the numbers. */
    mock_sysfs_write(FORMAT("class/infiniband_verbs/uverbs_%s", nic), "ibdev", nic);
    mock_sysfs_write("../dev/infiniband", FORMAT("uverbs_%s", nic), "-");
}

void mock_withhold_device(const char *nic)
{
    EQUAL(unlink(mock_sysfs_path("../dev/infiniband", FORMAT("uverbs_%s", nic))), 0);
}

void mock_add_gids(const char *nic, int index, const char *ip, const char *interface)
{
    uint16_t gid[8];
    EQUAL(inet_pton(AF_INET6, strchr(ip, ':') ? ip : FORMAT("::ffff:%s", ip), gid), 1);
    char text[8 * 5 + 1];
    for (size_t i = 0; i < COUNT_OF(gid); i++)
        snprintf(text + 5 * i, 6, "%04x%s", ntohs(gid[i]), i < 7 ? ":" : "");
    for (int i = index; i < index + 2; i++) {
        mock_port_write(nic, FORMAT("gids/%d", i), text);
        mock_port_write(nic, FORMAT("gid_attrs/types/%d", i), i > index ? "RoCE v2" : "IB/RoCE v1");
        mock_port_write(nic, FORMAT("gid_attrs/ndevs/%d", i), interface);
    }
}

void mock_add_ipoib(const char *nic, const char *interface, const char *pkey)
{
    const char *directory = FORMAT("class/infiniband/%s/device/net/%s", nic, interface);
    mock_sysfs_write(directory, "dev_port", "0");
    mock_sysfs_write(directory, "pkey", pkey);
}

static void add_roce_address(const char *nic, int index, const char *ip, int prefix_bits,
                             const char *interface)
{
    mock_add_gids(nic, index, ip, interface);
    mock_add_address(interface, ip, prefix_bits);
}

/* Adds GPU number `rail` and the NIC beside it. */
static void add_rail(enum mock_fabric fabric, int rail, int host)
{
    int root = (const int[]){0x15, 0x35, 0x95, 0xB5}[rail / 2];
    int bus = root + 3 + 4 * (rail % 2);
    const char *upstream =
        FORMAT("pci0000:%02x/0000:%02x:01.0/0000:%02x:00.0/0000:%02x:%02x.0/0000:%02x:00.0", root,
               root, root + 1, root + 2, rail % 2, bus);
    const char *place = FORMAT("%s/0000:%02x:00.0/0000:%02x:00.0", upstream, bus + 1, bus + 2);
    mock_add_pci_device(place, rail / 4);
    mock_add_pci_device(FORMAT("%s/0000:%02x:01.0/0000:%02x:00.0", upstream, bus + 1, bus + 3),
                        rail / 4);
    const char *nic = FORMAT("mlx5_%d", rail);
    mock_add_nic(nic, place, fabric == MOCK_ROCE ? "Ethernet" : "InfiniBand");
    if (fabric == MOCK_ROCE) {
        const char *vlan = FORMAT("eth%d.100", rail);
        const char *link_local = FORMAT("fe80::%x:%x", host, rail);
        add_roce_address(nic, 0, link_local, 64, FORMAT("eth%d", rail));
        add_roce_address(nic, 2, link_local, 64, vlan);
        add_roce_address(nic, 4, FORMAT("10.%d.0.%d", rail, host), 24, vlan);
        return;
    }
    mock_port_write(nic, "lid", FORMAT("0x%x", 16 + rail));
    mock_port_write(nic, "gids/0", FORMAT("fe80:0000:0000:0000:a088:c203:%04x:%04x", host, rail));
    mock_port_write(nic, "pkeys/1", "0x8001");
    mock_add_ipoib(nic, FORMAT("ib%d", rail), "0xffff");
}

const char *mock_node_create(enum mock_fabric fabric, int host)
{
    static const char storage[] = "pci0000:50/0000:50:01.0/0000:51:00.0";
    static const char spare[] = "pci0000:d0/0000:d0:01.0/0000:d1:00.0";
    const char *sysfs = mock_sysfs_create();
    mock_add_address("eno1", FORMAT("192.0.2.%d", host), 24);
    for (int rail = 0; rail < MOCK_GPUS; rail++)
        add_rail(fabric, rail, host);
    mock_add_pci_device(storage, 0);
    mock_add_nic("mlx5_bond_0", storage, "Ethernet");
    mock_port_write("mlx5_bond_0", "rate", "100 Gb/sec (2X HDR)");
    add_roce_address("mlx5_bond_0", 0, FORMAT("fe80::%x:b", host), 64, "bond0");
    add_roce_address("mlx5_bond_0", 2, FORMAT("172.16.0.%d", host), 16, "bond0");
    mock_add_pci_device(spare, 1);
    mock_add_nic("mlx5_10", spare, "InfiniBand");
    mock_port_write("mlx5_10", "state", "1: DOWN");
    return sysfs;
}
