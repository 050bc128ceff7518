#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/setting.h"
#include "common/transport/ucx/setup.h"

/* Whether the RDMA port is up, and on a real NIC. Soft-RoCE and Soft-iWARP are no faster than
 * TCP. */
static bool is_active_hardware_port(const struct rdma_port *port)
{
    return port_is_active(port) && strncmp(port->nic, "rxe", 3) != 0 &&
           strncmp(port->nic, "siw", 3) != 0;
}

/* Appends the RDMA port to the list of devices for UCX, if its name fits, and in any case marks the
 * list as having an RDMA port. */
static void add_port(struct ucx_devices *devices, const struct rdma_port *port)
{
    size_t used = strlen(devices->names);
    size_t room = sizeof devices->names - used;
    if ((size_t)snprintf(devices->names + used, room, ",%s:%d", port->nic, port->number) >= room)
        devices->names[used] = '\0';
    devices->fabric = true;
}

void ucx_devices_for(const char *sysfs, const char *interface, struct ucx_devices *out)
{
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = topology_ports(sysfs, ports);
    *out = (struct ucx_devices){0};
    snprintf(out->names, sizeof out->names, "%s", interface);
    for (size_t i = 0; i < count; i++)
        if (is_active_hardware_port(&ports[i]) && strcmp(ports[i].interface, interface) == 0)
            add_port(out, &ports[i]);
    if (out->fabric)
        return;
    for (size_t i = 0; i < count; i++)
        if (is_active_hardware_port(&ports[i]) && strcmp(ports[i].link_layer, "Ethernet") != 0)
            add_port(out, &ports[i]);
}

/* Whether a value of UCX_NET_DEVICES includes an RDMA port, which is written NIC:NUMBER. "all", or
 * a list of exceptions, does if the machine has one. */
static bool selects_rdma_port(const char *names)
{
    if (strcmp(names, "all") != 0 && names[0] != '^')
        return strchr(names, ':') != NULL;
    struct rdma_port ports[MAX_RDMA_PORTS];
    for (size_t count = topology_ports("/sys", ports); count > 0; count--)
        if (is_active_hardware_port(&ports[count - 1]))
            return true;
    return false;
}

int ucx_devices_choose(int control, struct ucx_devices *out, struct muster_error *error)
{
    const char *given = getenv("UCX_NET_DEVICES");
    if (given && given[0]) {
        TRY(setting_trim(given, "UCX_NET_DEVICES", out->names, sizeof out->names, error));
        out->fabric = selects_rdma_port(out->names);
        return 0;
    }
    char interface[IF_NAMESIZE];
    TRY(socket_interface(control, interface, error));
    ucx_devices_for("/sys", interface, out);
    return 0;
}

int ucx_devices_check_fabric(const struct ucx_devices *devices, struct muster_error *error)
{
    if (devices->fabric)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED, "on %s it offers no more than TCP", devices->names);
}
