#include "common/transport/port_tables.h"

#include <arpa/inet.h>
#include <glob.h>
#include <limits.h>
#include <net/ethernet.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/transport/sysfs.h"

enum {
    GID_INDEXES = 256, /* verbs has one byte for the index */
    /* The kernel fills the table from its start, so this many empty places end it. In a container
     * other namespaces' GIDs look empty too, so the count begins at an address of our own. */
    EMPTY_GIDS_AT_END = 16,
    DEFAULT_PKEY = 0xFFFF,
};

void port_directory(const char *sysfs, const struct rdma_port *port, char out[static PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s/class/infiniband/%s/ports/%d", sysfs, port->nic, port->number);
}

struct ifaddrs *port_interfaces(void)
{
    struct ifaddrs *all;
    return getifaddrs(&all) == 0 ? all : NULL;
}

int port_read_pkey(const char *directory, int index)
{
    char text[16];
    if (!sysfs_read(text, sizeof text, "%s/pkeys/%d", directory, index))
        return -1;
    int key = (uint16_t)strtol(text, NULL, 16);
    return key == PKEY_FULL_MEMBER ? 0 : key;
}

bool port_find_partition(const char *directory, const struct rdma_settings *settings,
                         struct rdma_port *port)
{
    int wanted = settings->partition.value;
    if (!settings->partition_is_key) {
        int key = port_read_pkey(directory, wanted);
        port->pkey_index = wanted;
        port->pkey = key < 0 && wanted == 0 ? DEFAULT_PKEY : (uint16_t)MAX(key, 0);
        return port->pkey != 0;
    }
    /* A table may have both kinds of membership, and two limited members cannot talk. */
    for (int i = 0, key;
         !(port->pkey & PKEY_FULL_MEMBER) && (key = port_read_pkey(directory, i)) >= 0; i++) {
        if (key != 0 && same_partition(key, wanted)) {
            port->pkey = (uint16_t)key;
            port->pkey_index = i;
        }
    }
    return port->pkey != 0;
}

/* Writes an IP address as RoCE writes it in a GID. */
static void address_to_gid(const struct address *address, uint8_t out[static GID_BYTES])
{
    if (address->storage.ss_family == AF_INET6) {
        memcpy(out, &((const struct sockaddr_in6 *)&address->storage)->sin6_addr, GID_BYTES);
        return;
    }
    memcpy(out, (const uint8_t[12]){[10] = 0xFF, 0xFF}, 12);
    memcpy(out + 12, &((const struct sockaddr_in *)&address->storage)->sin_addr, 4);
}

static int count_prefix_bits(const struct sockaddr *netmask)
{
    struct address address;
    uint8_t mask[GID_BYTES];
    if (!address_from(netmask, &address))
        return 0;
    address_to_gid(&address, mask);
    int bits = 0;
    for (size_t i = netmask->sa_family == AF_INET ? 12 : 0; i < GID_BYTES; i++)
        bits += __builtin_popcount(mask[i]);
    return bits;
}

/* Gives the entry the address of `interface`, which is `address`. */
static void set_local_address(struct port_entry *entry, const struct ifaddrs *interface,
                              const struct address *address)
{
    entry->is_local = true;
    /* An alias, such as eth0:1, is no interface of its own. */
    snprintf(entry->interface, sizeof entry->interface, "%.*s",
             (int)strcspn(interface->ifa_name, ":"), interface->ifa_name);
    if (address_is_link_local(address))
        return;
    entry->address = *address;
    entry->prefix_bits = count_prefix_bits(interface->ifa_netmask);
}

/* Reads the GID at `index` into an entry that is all zeros. Returns false past the table's end. */
static bool read_gid(const char *directory, int index, struct port_entry *entry)
{
    char text[INET6_ADDRSTRLEN];
    entry->gid_index = index;
    return sysfs_read(text, sizeof text, "%s/gids/%d", directory, index) &&
           inet_pton(AF_INET6, text, entry->gid) == 1;
}

/* Some drivers show an empty place as the link-local prefix and no more. */
static bool gid_is_empty(const uint8_t gid[static GID_BYTES])
{
    return memcmp(gid, (const uint8_t[GID_BYTES]){0}, GID_BYTES) == 0 ||
           memcmp(gid, (const uint8_t[GID_BYTES]){0xFE, 0x80}, GID_BYTES) == 0;
}

/* Fills in the rest of an entry that has a RoCE GID. */
static void describe_roce_gid(const char *directory, const struct ifaddrs *interfaces,
                              struct port_entry *entry)
{
    char type[32];
    sysfs_read(type, sizeof type, "%s/gid_attrs/types/%d", directory, entry->gid_index);
    entry->roce_v2 = strcmp(type, "RoCE v2") == 0;
    for (const struct ifaddrs *at = interfaces; at && !entry->is_local; at = at->ifa_next) {
        struct address address;
        uint8_t gid[GID_BYTES];
        if (!address_from(at->ifa_addr, &address))
            continue;
        address_to_gid(&address, gid);
        if (memcmp(gid, entry->gid, GID_BYTES) == 0)
            set_local_address(entry, at, &address);
    }
    char name[IF_NAMESIZE];
    if (sysfs_read(name, sizeof name, "%s/gid_attrs/ndevs/%d", directory, entry->gid_index))
        memcpy(entry->interface, name, sizeof name);
}

/* Lists the GIDs from index `first` to before `end`. */
static void read_roce_entries(const char *directory, int first, int end,
                              const struct ifaddrs *interfaces, struct port_entries *out)
{
    bool has_own_address = false;
    for (int index = first, empty = 0; index < end && empty < EMPTY_GIDS_AT_END; index++) {
        struct port_entry entry = {0};
        if (!read_gid(directory, index, &entry))
            return;
        if (gid_is_empty(entry.gid)) {
            empty += has_own_address;
            continue;
        }
        empty = 0;
        describe_roce_gid(directory, interfaces, &entry);
        has_own_address |= entry.address.size != 0;
        /* Other namespaces' GIDs must leave room for ours. */
        if (out->count < (entry.is_local ? MAX_PORT_ENTRIES : MAX_PORT_ENTRIES / 2))
            out->entries[out->count++] = entry;
    }
}

/* Adds an entry for each IP address of the interface `name`, with the GID of the first entry. */
static void add_interface(const char *name, const struct ifaddrs *interfaces,
                          struct port_entries *out)
{
    if (!out->entries[0].interface[0])
        snprintf(out->entries[0].interface, IF_NAMESIZE, "%s", name);
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        struct address address;
        if (out->count < MAX_PORT_ENTRIES && strcspn(at->ifa_name, ":") == strlen(name) &&
            strncmp(at->ifa_name, name, strlen(name)) == 0 &&
            address_from(at->ifa_addr, &address) && !address_is_link_local(&address)) {
            out->entries[out->count] = out->entries[0];
            set_local_address(&out->entries[out->count++], at, &address);
        }
    }
}

/* Adds the interface whose directory is `path`, and the bonds and VLANs that lie on it. */
static void add_interface_and_uppers(const char *path, const struct ifaddrs *interfaces,
                                     struct port_entries *out)
{
    add_interface(strrchr(path, '/') + 1, interfaces, out);
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/upper_*", path);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_interface(strrchr(found.gl_pathv[i], '/') + strlen("/upper_"), interfaces, out);
    globfree(&found);
}

/* Adds the interfaces that the port's PCI device has for it. IPoIB has one for each partition. */
static void add_device_interfaces(const char *directory, const struct rdma_port *port,
                                  bool only_its_partition, const struct ifaddrs *interfaces,
                                  struct port_entries *out)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/../../device/net/*", directory);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        if (sysfs_number(path, "dev_port") == port->number - 1 &&
            (!only_its_partition || same_partition(sysfs_number(path, "pkey"), port->pkey)))
            add_interface_and_uppers(path, interfaces, out);
    }
    globfree(&found);
}

/* Adds the interfaces whose MAC address begins the first entry's GID, as an iWARP port's does. On
 * some kernels nothing else ties Soft-iWARP to its interface. */
static void add_interfaces_by_mac(const struct ifaddrs *interfaces, struct port_entries *out)
{
    const uint8_t *gid = out->entries[0].gid;
    for (const struct ifaddrs *at = interfaces; at && !gid_is_empty(gid); at = at->ifa_next) {
        const struct sockaddr_ll *link = (const struct sockaddr_ll *)at->ifa_addr;
        if (link && link->sll_family == AF_PACKET && link->sll_halen == ETHER_ADDR_LEN &&
            memcmp(link->sll_addr, gid, ETHER_ADDR_LEN) == 0)
            add_interface(at->ifa_name, interfaces, out);
    }
}

void port_read_entries(const char *directory, const struct rdma_port *port,
                       const struct rdma_settings *settings, const struct ifaddrs *interfaces,
                       struct port_entries *out)
{
    out->count = 0;
    if (port->kind == PORT_ROCE) {
        int first = settings->gid_index.value;
        read_roce_entries(directory, first, settings->gid_index.source ? first + 1 : GID_INDEXES,
                          interfaces, out);
        return;
    }
    out->entries[out->count++] = (struct port_entry){0};
    read_gid(directory, 0, &out->entries[0]);
    char name[IF_NAMESIZE];
    if (sysfs_read(name, sizeof name, "%s/gid_attrs/ndevs/0", directory))
        add_interface(name, interfaces, out);
    add_device_interfaces(directory, port,
                          port->kind == PORT_INFINIBAND && settings->partition.source, interfaces,
                          out);
    if (port->kind == PORT_IWARP && out->count == 1)
        add_interfaces_by_mac(interfaces, out);
}
