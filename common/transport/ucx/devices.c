#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/setting.h"
#include "common/transport/ucx/setup.h"

/* Whether the RDMA port is on a real NIC. Soft-RoCE and Soft-iWARP are no faster than TCP. */
static bool is_hardware(const struct rdma_port *port)
{
    return strncmp(port->nic, "rxe", 3) != 0 && strncmp(port->nic, "siw", 3) != 0;
}

/* EFA is the one kind of NIC whose link layer Linux has no name for. */
static bool is_efa(const struct rdma_port *port)
{
    return strcmp(port->link_layer, "Ethernet") != 0 && strcmp(port->link_layer, "InfiniBand") != 0;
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

/* Whether a value of UCX_NET_DEVICES selects the RDMA port. It names one as NIC:NUMBER or NIC.
 * "all", or a list of exceptions after "^", selects only hardware. */
static bool is_selected(const struct rdma_port *port, const char *wanted)
{
    char name[sizeof port->nic + 16];
    snprintf(name, sizeof name, "%.*s:%d", (int)sizeof port->nic, port->nic, port->number);
    bool negated = wanted[0] == '^';
    bool named = list_has(wanted + negated, name) || list_has(wanted + negated, port->nic);
    if (negated)
        return is_hardware(port) && !named;
    return named || (is_hardware(port) && list_has(wanted, "all"));
}

/* Appends the RDMA port to the devices, if it is active and its name fits. */
static void add_if_active(struct ucx_devices *devices, const struct rdma_port *port)
{
    if (!port_is_active(port))
        return;
    size_t used = strlen(devices->names);
    size_t room = sizeof devices->names - used;
    if ((size_t)snprintf(devices->names + used, room, "%s%s:%d", used ? "," : "", port->nic,
                         port->number) >= room)
        devices->names[used] = '\0';
    devices->fabric = true;
    devices->efa |= is_efa(port);
}

void ucx_devices_for(const char *sysfs, const char *interface, const char *wanted,
                     struct ucx_devices *out)
{
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = ports_list(sysfs, &(struct rdma_settings){0}, NULL, ports);
    *out = (struct ucx_devices){0};
    for (size_t i = 0; i < count; i++)
        if (wanted[0] ? is_selected(&ports[i], wanted)
                      : is_hardware(&ports[i]) && strcmp(ports[i].interface, interface) == 0)
            add_if_active(out, &ports[i]);
    if (out->fabric || wanted[0])
        return;
    for (size_t i = 0; i < count; i++)
        if (is_hardware(&ports[i]) && strcmp(ports[i].link_layer, "Ethernet") != 0)
            add_if_active(out, &ports[i]);
}

/* Copies UCX_NET_DEVICES, or "" if it is not set, to `out`. */
static int read_wanted_devices(char out[static UCX_DEVICE_LIST_BYTES], struct muster_error *error)
{
    const char *given = getenv("UCX_NET_DEVICES");
    return setting_trim(given ? given : "", "UCX_NET_DEVICES", out, UCX_DEVICE_LIST_BYTES, error);
}

int ucx_devices_choose_rdma(int control, struct ucx_devices *out, struct muster_error *error)
{
    char wanted[UCX_DEVICE_LIST_BYTES], interface[IF_NAMESIZE] = "";
    TRY(read_wanted_devices(wanted, error));
    if (!wanted[0])
        TRY(socket_interface(control, interface, error));
    ucx_devices_for("/sys", interface, wanted, out);
    if (out->fabric)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED, "there is no active RDMA port for %s%s",
                wanted[0] ? "UCX_NET_DEVICES=" : interface, wanted);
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
