#include "server/admin/nics.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/transport/ports.h"

/* A driver may ask the NIC's firmware for a port's state, and anyone may ask for the totals. */
enum { STATES_LAST_MS = 1000 };

enum { RECEIVED_BYTES, ERRORS, LINKS, UP, PORT_SERIES };

static const struct {
    const char *name;
    bool is_counter;
    const char *help;
} port_series[PORT_SERIES] = {
    [RECEIVED_BYTES] = {"received_bytes", true, "Bytes of the pushes stored through an RDMA port."},
    [ERRORS] = {"errors", true, "Links on it that failed after they had come up."},
    [LINKS] = {"links", false, "Links on it that are up."},
    [UP] = {"up", false, "1 if its state is active, else 0."},
};

/* A port as it stood. */
struct port_view {
    const char *nic;
    int number;
    const char *state;
    uint64_t values[PORT_SERIES];
};

/* Whether the port is meant for this aggregator, whatever its state. */
static bool is_shown(const struct rdma_port *port)
{
    return port->obstacle != PORT_EXCLUDED && port->obstacle != PORT_NO_DEVICE &&
           port->kind != PORT_OTHER;
}

/* Writes the kernel's name for the port's state in lower case, or "unusable" if it is active but
 * has no GID, partition or address. `out` is all zeros. */
static void name_state(const struct rdma_port *port, char out[static PORT_STATE_BYTES])
{
    bool unusable = port_is_active(port) && port->obstacle != PORT_USABLE;
    const char *name = unusable ? "unusable" : port->state;
    for (size_t i = 0; name[i] && i + 1 < PORT_STATE_BYTES; i++)
        out[i] = (char)tolower((unsigned char)name[i]);
}

/* Reads the ports' states, unless that was done a moment ago and no port has been added since. A
 * port gets its counters when it is first seen, so it is still listed if its device goes away. */
static void refresh_states(struct admin *admin, int64_t now)
{
    struct nic_counters *table = &admin->aggregator->nics;
    struct port_states *states = &admin->port_states;
    if (now < states->stale_at && states->count == table->count)
        return;
    *states = (struct port_states){now + STATES_LAST_MS, table->count};
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = admin->list_ports ? admin->list_ports(admin, ports) : 0;
    for (const struct rdma_port *port = ports; port < ports + count; port++) {
        const struct port_counters *counters =
            is_shown(port) ? nic_counters_of(table, port->nic, port->number) : NULL;
        if (!counters)
            continue;
        size_t index = (size_t)(counters - table->ports);
        states->count = MAX(states->count, index + 1);
        name_state(port, states->names[index]);
    }
}

/* For qsort: puts mlx5_2 before mlx5_10. */
static int compare_by_name(const void *left, const void *right)
{
    const struct port_view *a = left, *b = right;
    int order = strverscmp(a->nic, b->nic);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

static size_t copy_ports(struct admin *admin, int64_t now,
                         struct port_view out[static MAX_COUNTED_PORTS])
{
    refresh_states(admin, now);
    const struct port_states *states = &admin->port_states;
    for (size_t i = 0; i < states->count; i++) {
        const struct port_counters *port = &admin->aggregator->nics.ports[i];
        const char *state = states->names[i][0] ? states->names[i] : "missing";
        out[i] = (struct port_view){port->nic,
                                    port->number,
                                    state,
                                    {[RECEIVED_BYTES] = port->received_bytes,
                                     [ERRORS] = port->errors,
                                     [LINKS] = port->links,
                                     [UP] = strcmp(state, "active") == 0}};
    }
    qsort(out, states->count, sizeof *out, compare_by_name);
    return states->count;
}

void nics_emit(struct admin *admin, int64_t now, struct emitter *out)
{
    struct port_view ports[MAX_COUNTED_PORTS];
    size_t count = copy_ports(admin, now, ports);
    emit_list(out, "nics");
    for (const struct port_view *port = ports; port < ports + count; port++) {
        emit_object(out, NULL);
        emit_text(out, "nic", port->nic);
        emit_integer(out, "port", port->number);
        emit_text(out, "state", port->state);
        for (size_t i = 0; i < UP; i++)
            emit_unsigned(out, port_series[i].name, port->values[i]);
        emit_object_end(out);
    }
    emit_list_end(out);
}

/* Appends a device's name, which the host's admin may have chosen, as a label's value. What could
 * end the value, or is not plain ASCII, is percent-encoded, so names that differ stay different. */
static void append_label_value(struct buffer *out, const char *name)
{
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\"\\%", *at))
            buffer_printf(out, "%%%02X", *at);
        else
            buffer_append(out, at, 1);
}

void nics_to_prometheus(struct admin *admin, int64_t now, struct buffer *out)
{
    struct port_view ports[MAX_COUNTED_PORTS];
    size_t count = copy_ports(admin, now, ports);
    for (size_t i = 0; count && i < PORT_SERIES; i++) {
        bool is_counter = port_series[i].is_counter;
        char name[64];
        snprintf(name, sizeof name, "muster_nic_%s%s", port_series[i].name,
                 is_counter ? "_total" : "");
        buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, port_series[i].help, name,
                      is_counter ? "counter" : "gauge");
        for (const struct port_view *port = ports; port < ports + count; port++) {
            buffer_printf(out, "%s{nic=\"", name);
            append_label_value(out, port->nic);
            buffer_printf(out, "\",port=\"%d\"} %" PRIu64 "\n", port->number, port->values[i]);
        }
    }
}
