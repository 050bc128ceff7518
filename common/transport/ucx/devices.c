#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/transport/ucx/setup.h"

/* Whether the RDMA port is on a real NIC. Soft-RoCE and Soft-iWARP are no faster than TCP. */
static bool is_hardware(const struct rdma_port *port)
{
    return strncmp(port->nic, "rxe", 3) != 0 && strncmp(port->nic, "siw", 3) != 0;
}

/* Whether a list with commas has `name` as an item. */
static bool list_has(const char *list, const char *name)
{
    for (list += strspn(list, ", "); *list; list += strspn(list, ", ")) {
        size_t length = strcspn(list, ", ");
        if (length == strlen(name) && memcmp(list, name, length) == 0)
            return true;
        list += length;
    }
    return false;
}

/* Whether a list of devices names the RDMA port, as NIC:NUMBER or NIC. */
static bool list_has_port(const char *list, const struct rdma_port *port)
{
    char name[sizeof port->nic + 16];
    snprintf(name, sizeof name, "%.*s:%d", (int)sizeof port->nic, port->nic, port->number);
    return list_has(list, name) || list_has(list, port->nic);
}

/* Whether a value of UCX_NET_DEVICES selects the RDMA port. "all", or a list of exceptions after
 * "^", selects only hardware. */
static bool is_selected(const struct rdma_port *port, const char *wanted)
{
    if (wanted[0] == '^')
        return is_hardware(port) && !list_has_port(wanted + 1, port);
    return list_has_port(wanted, port) || (is_hardware(port) && list_has(wanted, "all"));
}

/* Whether the NIC filter keeps the port from UCX. MUSTER_NICS always holds. NCCL's filter is only
 * a default, which gives way to a port's name in UCX_NET_DEVICES. */
static bool is_excluded(const struct rdma_port *port, const struct rdma_settings *settings,
                        const char *wanted)
{
    return !nic_filter_allows(&settings->nics, port->nic, port->number) &&
           (rdma_source_is_own(settings->nics_source) || !list_has_port(wanted, port));
}

/* Whether the environment has a variable that matches the pattern of fnmatch, with FNM_EXTMATCH. */
static bool has_variable(const char *pattern)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (fnmatch(pattern, *entry, FNM_EXTMATCH) == 0)
            return true;
    return false;
}

/* UCX takes a setting for all of its RDMA transports, for a kind, or for one. */
#define FOR_ANY_TRANSPORT(name) "UCX_?(IB_|SRD_|@(RC|DC|UD)_?(VERBS_|MLX5_))" name "=*"

/* The settings that apply to UCX: those for which the user has set no variable of UCX's own. The
 * NIC filter is left out, for is_excluded. */
static struct rdma_settings settings_for_ucx(const struct rdma_settings *given)
{
    struct rdma_settings settings = {.nics_source = given->nics_source};
    if (!has_variable(FOR_ANY_TRANSPORT("TRAFFIC_CLASS")))
        settings.traffic_class = given->traffic_class;
    if (!has_variable(FOR_ANY_TRANSPORT("SL")))
        settings.service_level = given->service_level;
    if (!has_variable(FOR_ANY_TRANSPORT("PKEY"))) {
        settings.partition = given->partition;
        settings.partition_is_key = given->partition_is_key;
    }
    if (!has_variable("UCX_?(IB_)GID_INDEX=*"))
        settings.gid_index = given->gid_index;
    if (!has_variable("UCX_?(@(RC|DC)_?(VERBS_|MLX5_))TIMEOUT=*"))
        settings.timeout = given->timeout;
    return settings;
}

/* The port as a link names it, or no name if the NIC's has unusual characters. */
static struct link_port name_for_link(const struct rdma_port *port)
{
    struct link_port name = {0};
    if (fnmatch("*[!A-Za-z0-9_.-]*", port->nic, 0) != 0) {
        snprintf(name.nic, sizeof name.nic, "%.*s", (int)sizeof name.nic - 1, port->nic);
        name.number = port->number;
    }
    return name;
}

/* Appends the RDMA port to the devices, unless something keeps UCX from using it. */
static void add_if_usable(struct ucx_devices *devices, const struct rdma_port *port,
                          const struct rdma_settings *settings)
{
    if (port->obstacle != PORT_USABLE && port->obstacle != PORT_NOT_VERBS) {
        if (!devices->first_obstacle[0])
            snprintf(devices->first_obstacle, sizeof devices->first_obstacle, "%s:%d %s", port->nic,
                     port->number, port_explain(port, settings).cause);
        return;
    }
    if (port->kind == PORT_INFINIBAND && settings->partition.source) {
        /* UCX takes one key for all ports, and an index may give each another. */
        int key = port->pkey & ~PKEY_FULL_MEMBER;
        if (devices->partition_key.source && devices->partition_key.value != key)
            return;
        devices->partition_key = (struct rdma_number){settings->partition.source, key};
    }
    size_t used = strlen(devices->names);
    size_t room = sizeof devices->names - used;
    if ((size_t)snprintf(devices->names + used, room, "%s%s:%d", used ? "," : "", port->nic,
                         port->number) >= room)
        devices->names[used] = '\0';
    devices->only_port = used ? (struct link_port){0} : name_for_link(port);
    devices->fabric = true;
    devices->efa |= port->kind == PORT_OTHER;
    if (port->kind == PORT_ROCE)
        devices->gid_index = settings->gid_index;
}

void ucx_devices_for(const char *sysfs, const struct rdma_settings *settings, const char *interface,
                     const char *wanted, struct ucx_devices *out)
{
    const struct rdma_settings applied = settings_for_ucx(settings);
    *out = (struct ucx_devices){.traffic_class = applied.traffic_class,
                                .service_level = applied.service_level,
                                .timeout = applied.timeout};
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = ports_list(sysfs, &applied, NULL, ports);
    for (size_t i = 0; i < count; i++)
        if (is_excluded(&ports[i], settings, wanted))
            ports[i].obstacle = PORT_EXCLUDED;
    for (size_t i = 0; i < count; i++)
        if (wanted[0] ? is_selected(&ports[i], wanted)
                      : is_hardware(&ports[i]) && strcmp(ports[i].interface, interface) == 0)
            add_if_usable(out, &ports[i], &applied);
    if (out->fabric || wanted[0])
        return;
    for (size_t i = 0; i < count; i++)
        if (is_hardware(&ports[i]) && strcmp(ports[i].link_layer, "Ethernet") != 0)
            add_if_usable(out, &ports[i], &applied);
}

/* Copies UCX_NET_DEVICES, or "" if it is not set, to `out`. */
static int read_wanted_devices(char out[static UCX_DEVICE_LIST_BYTES], struct muster_error *error)
{
    const char *given = getenv("UCX_NET_DEVICES");
    return setting_trim(given ? given : "", "UCX_NET_DEVICES", out, UCX_DEVICE_LIST_BYTES, error);
}

int ucx_devices_choose_rdma(int control, const struct rdma_settings *settings,
                            struct ucx_devices *out, struct muster_error *error)
{
    char wanted[UCX_DEVICE_LIST_BYTES], interface[IF_NAMESIZE] = "";
    TRY(read_wanted_devices(wanted, error));
    if (!wanted[0])
        TRY(socket_interface(control, interface, error));
    ucx_devices_for("/sys", settings, interface, wanted, out);
    if (out->fabric)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED, "there is no active RDMA port for %s%s%s%s",
                wanted[0] ? "UCX_NET_DEVICES=" : interface, wanted,
                out->first_obstacle[0] ? ", as " : "", out->first_obstacle);
}

int ucx_devices_choose_tcp(int control, struct ucx_devices *out, struct muster_error *error)
{
    *out = (struct ucx_devices){0};
    TRY(read_wanted_devices(out->names, error));
    return out->names[0] ? 0 : socket_interface(control, out->names, error);
}

bool ucx_host_has_fabric(void)
{
    char wanted[UCX_DEVICE_LIST_BYTES];
    struct rdma_port ports[MAX_RDMA_PORTS];
    if (read_wanted_devices(wanted, NULL) != 0)
        return false;
    for (size_t count = ports_list("/sys", &(struct rdma_settings){0}, NULL, ports); count > 0;
         count--)
        if (is_selected(&ports[count - 1], wanted[0] ? wanted : "all"))
            return true;
    return false;
}
