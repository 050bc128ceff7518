/* Says why ports cannot be used, and refuses settings that name what this host does not have. */
#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/transport/port_tables.h"

/* A list for a message. It leaves out repeats, and ends in "..." if it is cut short. */
struct choices {
    char text[320];
};

static void add_choice(struct choices *choices, const char *format, ...) PRINTF_LIKE(2);

static void add_choice(struct choices *choices, const char *format, ...)
{
    char item[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(item, sizeof item, format, arguments);
    va_end(arguments);
    for (const char *at = choices->text; (at = strstr(at, item)); at++)
        if ((at == choices->text || at[-1] == ' ') && strchr(",", at[strlen(item)]))
            return;
    if (strstr(choices->text, ", ..."))
        return;
    size_t used = strlen(choices->text);
    bool fits = used + strlen(item) + sizeof ", , ..." <= sizeof choices->text;
    snprintf(choices->text + used, sizeof choices->text - used, "%s%s", used ? ", " : "",
             fits ? item : "...");
}

/* Writes the partition setting as the user would. */
static void format_partition(const struct rdma_settings *settings, char out[static 48])
{
    snprintf(out, 48, settings->partition_is_key ? "%s=0x%04x" : "%s=%d",
             settings->partition.source ? settings->partition.source : "index",
             settings->partition.value);
}

struct obstacle_text port_explain(const struct rdma_port *port,
                                  const struct rdma_settings *settings)
{
    struct obstacle_text text = {"", ""};
    char partition[48];
    switch (port->obstacle) {
    case PORT_USABLE:
        break;
    case PORT_EXCLUDED:
        snprintf(text.cause, sizeof text.cause, "is left out by %s", settings->nics_source);
        text.cure = "to use it, name it in MUSTER_NICS";
        break;
    case PORT_DOWN:
        snprintf(text.cause, sizeof text.cause, "is %s", port->state);
        text.cure = "check its cable and `ip link`, and on InfiniBand the subnet manager";
        break;
    case PORT_NO_DEVICE:
        return (struct obstacle_text){"has no file in /dev/infiniband that this process may open",
                                      "give a container the device, or `modprobe ib_uverbs`"};
    case PORT_NOT_VERBS:
        return (struct obstacle_text){"is not InfiniBand, RoCE or iWARP",
                                      "use the ucx transport for EFA"};
    case PORT_NO_PARTITION:
        format_partition(settings, partition);
        snprintf(text.cause, sizeof text.cause, "has no partition for %s", partition);
        text.cure = "set MUSTER_IB_PKEY to one of its keys";
        break;
    case PORT_NO_GID:
        if (!settings->gid_index.source)
            return (struct obstacle_text){
                "has no GID", "give its interface an IP address, in this network namespace"};
        snprintf(text.cause, sizeof text.cause, "has no GID for %s=%d", settings->gid_index.source,
                 settings->gid_index.value);
        text.cure = "set MUSTER_IB_GID_INDEX=-1, and Muster chooses one";
        break;
    case PORT_NO_ADDRESS:
        return (struct obstacle_text){"has no IP address, which rdma_cm needs",
                                      port->kind == PORT_IWARP
                                          ? "give its interface an address"
                                          : "give its interface one, or unset MUSTER_RDMA_CM"};
    }
    return text;
}

int ports_usable(const char *sysfs, const struct rdma_settings *settings,
                 const struct address *preferred, struct rdma_port out[static MAX_RDMA_PORTS],
                 size_t *count, struct muster_error *error)
{
    size_t total = ports_list(sysfs, settings, preferred, out);
    *count = 0;
    for (size_t i = 0; i < total; i++)
        if (out[i].obstacle == PORT_USABLE)
            out[(*count)++] = out[i];
    if (*count > 0)
        return 0;
    if (total == 0)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "this host has no RDMA device");
    const struct rdma_port *nearest = out; /* to being usable */
    for (size_t i = 1; i < total; i++)
        if (out[i].obstacle > nearest->obstacle)
            nearest = &out[i];
    struct obstacle_text text = port_explain(nearest, settings);
    return FAIL(error, MUSTER_E_UNSUPPORTED, "no RDMA port is usable: %s:%d %s; %s", nearest->nic,
                nearest->number, text.cause, text.cure);
}

/* Fails if an entry of the NIC filter names none of the ports. */
static int check_nics(const struct nic_filter *filter, const struct rdma_port *ports, size_t count,
                      struct muster_error *error)
{
    struct choices choices = {""};
    for (size_t i = 0; i < count; i++)
        add_choice(&choices, "%s:%d", ports[i].nic, ports[i].number);
    for (size_t index = 0; index < filter->count; index++) {
        bool found = count == 0 && filter->excludes;
        for (size_t i = 0; i < count; i++)
            found |= nic_filter_entry_names(filter, index, ports[i].nic, ports[i].number);
        if (found)
            continue;
        const struct nic_filter_entry *entry = &filter->entries[index];
        char port[16] = "";
        if (entry->port != ANY_PORT)
            snprintf(port, sizeof port, ":%d", entry->port);
        return FAIL(error, MUSTER_E_INVALID, "MUSTER_NICS names \"%s%s\", but this host%s%s",
                    entry->name, port,
                    count ? "'s RDMA ports are " : " has no RDMA device; unset it here",
                    choices.text);
    }
    return 0;
}

/* Whether some port has the obstacle, and none gets past it. */
static bool stops_every_port(enum port_obstacle obstacle, const struct rdma_port *ports,
                             size_t count)
{
    bool stops_one = false;
    for (size_t i = 0; i < count; i++) {
        if (ports[i].obstacle == PORT_USABLE || ports[i].obstacle > obstacle)
            return false;
        stops_one |= ports[i].obstacle == obstacle;
    }
    return stops_one;
}

static int refuse_partition(const char *sysfs, const struct rdma_settings *settings,
                            const struct rdma_port *ports, size_t count, struct muster_error *error)
{
    struct choices choices = {""};
    for (const struct rdma_port *port = ports; port < ports + count; port++) {
        char directory[PATH_MAX];
        port_directory(sysfs, port, directory);
        for (int i = 0, key;
             port->obstacle == PORT_NO_PARTITION && (key = port_read_pkey(directory, i)) >= 0; i++)
            if (key != 0)
                add_choice(&choices, "0x%04x (index %d)", key, i);
    }
    char partition[48];
    format_partition(settings, partition);
    return FAIL(error, MUSTER_E_INVALID, "%s names no partition of this host's RDMA ports, %s%s",
                partition, choices.text[0] ? "whose keys are " : "which have none; unset it",
                choices.text);
}

static int refuse_gid_index(const char *sysfs, const struct rdma_settings *settings,
                            const struct rdma_port *port, struct muster_error *error)
{
    char directory[PATH_MAX];
    struct port_entries entries;
    struct ifaddrs *interfaces = port_interfaces();
    port_directory(sysfs, port, directory);
    port_read_entries(directory, port, &(struct rdma_settings){0}, interfaces, &entries);
    freeifaddrs(interfaces);
    struct choices choices = {""};
    for (size_t i = 0; i < entries.count; i++) {
        char gid[INET6_ADDRSTRLEN];
        inet_ntop(AF_INET6, entries.entries[i].gid, gid, sizeof gid);
        add_choice(&choices, "%d (v%d %s)", entries.entries[i].gid_index,
                   entries.entries[i].roce_v2 ? 2 : 1, gid);
    }
    return FAIL(error, MUSTER_E_INVALID,
                "MUSTER_IB_GID_INDEX=%d names no GID of this host's RoCE ports; unset it, and "
                "Muster chooses one. %s:%d has %s",
                settings->gid_index.value, port->nic, port->number,
                entries.count ? choices.text : "none");
}

int ports_check(const char *sysfs, const struct rdma_settings *settings, struct muster_error *error)
{
    bool own_nics = rdma_source_is_own(settings->nics_source);
    bool own_partition = rdma_source_is_own(settings->partition.source);
    bool own_gid_index = rdma_source_is_own(settings->gid_index.source);
    if (!own_nics && !own_partition && !own_gid_index)
        return 0;
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = ports_list(sysfs, settings, NULL, ports);
    /* A full list may lack the port that an entry names. */
    if (own_nics && count < MAX_RDMA_PORTS)
        TRY(check_nics(&settings->nics, ports, count, error));
    if (own_partition && stops_every_port(PORT_NO_PARTITION, ports, count))
        return refuse_partition(sysfs, settings, ports, count, error);
    if (own_gid_index && stops_every_port(PORT_NO_GID, ports, count))
        for (size_t i = 0; i < count; i++)
            if (ports[i].obstacle == PORT_NO_GID)
                return refuse_gid_index(sysfs, settings, &ports[i], error);
    return 0;
}
