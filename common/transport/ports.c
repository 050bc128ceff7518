#include "common/transport/ports.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/transport/port_tables.h"
#include "common/transport/sysfs.h"

enum { NODE_CHANNEL_ADAPTER = 1, NODE_IWARP = 4 };

/* What the reading of every port needs. */
struct scan {
    const char *sysfs;
    const struct rdma_settings *settings;
    const struct address *preferred;
    struct ifaddrs *interfaces;
};

bool port_is_active(const struct rdma_port *port)
{
    return strcmp(port->state, "ACTIVE") == 0;
}

static enum port_kind read_kind(const char *directory, const char *link_layer)
{
    long node_type = sysfs_number(directory, "../../node_type");
    if (node_type == NODE_IWARP)
        return PORT_IWARP;
    if (node_type > NODE_CHANNEL_ADAPTER)
        return PORT_OTHER;
    if (strcmp(link_layer, "InfiniBand") == 0)
        return PORT_INFINIBAND;
    return strcmp(link_layer, "Ethernet") == 0 ? PORT_ROCE : PORT_OTHER;
}

/* Whether this process may open the NIC's device file. A container sees all of its host's NICs in
 * sysfs, whichever it has been given. */
static bool has_device_file(const char *sysfs, const char *nic)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/class/infiniband_verbs/uverbs*", sysfs);
    glob_t found;
    if (glob(path, 0, NULL, &found) != 0)
        return false;
    bool has = false;
    for (size_t i = 0; i < found.gl_pathc && !has; i++) {
        char name[NIC_NAME_BYTES];
        sysfs_read(name, sizeof name, "%s/ibdev", found.gl_pathv[i]);
        snprintf(path, sizeof path, "%s/../dev/infiniband%s", sysfs,
                 strrchr(found.gl_pathv[i], '/'));
        has = strcmp(name, nic) == 0 && access(path, R_OK | W_OK) == 0;
    }
    globfree(&found);
    return has;
}

/* How good a way to address a port this is. Each test outweighs all that follow. */
static int rank_entry(const struct scan *scan, const struct port_entry *entry)
{
    int family = scan->settings->prefers_ipv6 ? AF_INET6 : AF_INET;
    bool has_address = entry->address.size != 0;
    bool is_of_family = has_address && entry->address.storage.ss_family == family;
    const bool tests[] = {
        has_address,
        entry->is_local,
        entry->roce_v2,
        is_of_family,
        has_address && scan->preferred && address_same_host(&entry->address, scan->preferred),
        entry->gid[0] != 0xFE,
    };
    int rank = 0;
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        rank = 2 * rank + tests[i];
    return rank;
}

/* Gives the port the best of its entries, of which there is at least one. */
static void take_best_entry(const struct scan *scan, const struct port_entries *entries,
                            struct rdma_port *port)
{
    const struct port_entry *best = entries->entries;
    for (size_t i = 1; i < entries->count; i++)
        if (rank_entry(scan, &entries->entries[i]) > rank_entry(scan, best))
            best = &entries->entries[i];
    port->gid_index = best->gid_index;
    memcpy(port->gid, best->gid, GID_BYTES);
    port->roce_v2 = best->roce_v2;
    memcpy(port->interface, best->interface, IF_NAMESIZE);
    port->address = best->address;
    port->prefix_bits = best->prefix_bits;
}

/* Fills in a port that has its name and number, and returns its obstacle. */
static enum port_obstacle read_port(const struct scan *scan, struct rdma_port *port)
{
    char directory[PATH_MAX];
    char state[sizeof port->state]; /* "4: ACTIVE" */
    port_directory(scan->sysfs, port, directory);
    sysfs_read(state, sizeof state, "%s/state", directory);
    snprintf(port->state, sizeof port->state, "%s", state + strspn(state, "0123456789: "));
    sysfs_read(port->link_layer, sizeof port->link_layer, "%s/link_layer", directory);
    port->kind = read_kind(directory, port->link_layer);
    port->rate_gbps = (uint32_t)sysfs_number(directory, "rate");
    port->uses_rdma_cm = port->kind == PORT_IWARP || scan->settings->force_rdma_cm;
    if (!nic_filter_allows(&scan->settings->nics, port->nic, port->number))
        return PORT_EXCLUDED;
    bool has_device = has_device_file(scan->sysfs, port->nic);
    if (!port_is_active(port))
        return has_device ? PORT_DOWN : PORT_NO_DEVICE;

    if (port->kind == PORT_INFINIBAND)
        port->lid = (uint16_t)sysfs_number(directory, "lid");
    bool in_partition = port_find_partition(directory, scan->settings, port);
    struct port_entries entries;
    port_read_entries(directory, port, scan->settings, scan->interfaces, &entries);
    if (entries.count > 0)
        take_best_entry(scan, &entries, port);

    if (!has_device)
        return PORT_NO_DEVICE;
    if (port->kind == PORT_OTHER)
        return PORT_NOT_VERBS;
    if (!in_partition)
        return PORT_NO_PARTITION;
    if (entries.count == 0)
        return PORT_NO_GID;
    return port->uses_rdma_cm && port->address.size == 0 ? PORT_NO_ADDRESS : PORT_USABLE;
}

/* qsort's comparison of paths, which puts mlx5_2 before mlx5_10. */
static int compare_paths(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

size_t ports_list(const char *sysfs, const struct rdma_settings *settings,
                  const struct address *preferred, struct rdma_port out[static MAX_RDMA_PORTS])
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/class/infiniband/*/ports/*", sysfs);
    glob_t found;
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return 0;
    qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_paths);
    const struct scan scan = {sysfs, settings, preferred, port_interfaces()};
    size_t count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = found.gl_pathv[i] + strcspn(pattern, "*"); /* "NIC/ports/NUMBER" */
        struct rdma_port port = {.number = (int)strtol(strrchr(name, '/') + 1, NULL, 10)};
        snprintf(port.nic, sizeof port.nic, "%.*s", (int)strcspn(name, "/"), name);
        port.obstacle = read_port(&scan, &port);
        /* A host with many virtual functions has more ports than fit: keep the usable ones. */
        for (size_t j = count; count == MAX_RDMA_PORTS && port.obstacle == PORT_USABLE && j--;)
            if (out[j].obstacle != PORT_USABLE)
                memmove(&out[j], &out[j + 1], (--count - j) * sizeof *out);
        if (count < MAX_RDMA_PORTS)
            out[count++] = port;
    }
    freeifaddrs(scan.interfaces);
    globfree(&found);
    return count;
}

/* Finds the best address of that family on the port that is on none of the interfaces of the
 * `taken` addresses, and is not one of them. Returns whether there is one. */
static bool find_further_address(const struct scan *scan, const struct port_entries *entries,
                                 int family, const struct address *taken, size_t taken_count,
                                 struct address *out)
{
    const struct port_entry *end = entries->entries + entries->count, *best = NULL;
    for (const struct port_entry *entry = entries->entries; entry < end; entry++) {
        bool is_new = entry->address.size != 0 &&
                      (family == AF_UNSPEC || family == entry->address.storage.ss_family);
        for (const struct port_entry *other = entries->entries; is_new && other < end; other++)
            for (size_t i = 0; i < taken_count; i++)
                if (other->address.size && address_same_host(&other->address, &taken[i]))
                    is_new &= strcmp(other->interface, entry->interface) != 0;
        if (is_new && (!best || rank_entry(scan, entry) > rank_entry(scan, best)))
            best = entry;
    }
    if (best)
        *out = best->address;
    return best != NULL;
}

size_t ports_addresses(const char *sysfs, const struct rdma_settings *settings, int family,
                       struct address *out, size_t capacity)
{
    /* These addresses are for TCP, on which the choice of a GID has no bearing. */
    struct rdma_settings any_gid = *settings;
    any_gid.gid_index = (struct rdma_number){0};
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t port_count = ports_list(sysfs, &any_gid, NULL, ports);
    const struct scan scan = {sysfs, &any_gid, NULL, port_count ? port_interfaces() : NULL};
    size_t count = 0;
    for (size_t before = SIZE_MAX; count != before;) {
        before = count;
        for (size_t i = 0; i < port_count && count < capacity; i++) {
            if (ports[i].address.size == 0)
                continue;
            char directory[PATH_MAX];
            struct port_entries entries;
            port_directory(sysfs, &ports[i], directory);
            port_read_entries(directory, &ports[i], &any_gid, scan.interfaces, &entries);
            count += find_further_address(&scan, &entries, family, out, count, &out[count]);
        }
    }
    freeifaddrs(scan.interfaces);
    return count;
}
