/* The doctor's table of GPU, NIC, distance, and the aggregator's ports that the NIC reaches. */
#include <stdio.h>

#include "worker/cli/doctor/doctor.h"
#include "worker/cli/status/status.h"

static struct port_name name_of(const struct rdma_port *port)
{
    return doctor_port_name(port->nic, port->number);
}

/* A port, and the way to it from a GPU. */
struct gpu_port {
    const struct rdma_port *port; /* or NULL for none */
    struct pcie_route route;
    int standing; /* 2 if the GPU's push went by it, else 1 if it reaches the aggregator, else 0 */
};

/* Finds the port of the best standing and then the nearest. With `by_route_alone`, just the
 * nearest. `used` is the name of the one that the GPU's push went by, or "". */
static struct gpu_port find_port(const struct doctor *doctor, const char *gpu, const char *used,
                                 bool by_route_alone)
{
    struct gpu_port best = {NULL};
    for (const struct rdma_port *port = doctor->ports; port < doctor->ports + doctor->port_count;
         port++) {
        if (port->obstacle != PORT_USABLE && !by_route_alone)
            continue;
        json_t *reached = doctor_reached_from(doctor, name_of(port).text);
        struct gpu_port next = {port, topology_route(doctor->sysfs, gpu, port->nic)};
        if (!by_route_alone)
            next.standing =
                strcmp(name_of(port).text, used) == 0 ? 2 : json_array_size(reached) > 0;
        json_decref(reached);
        if (!best.port || next.standing > best.standing ||
            (next.standing == best.standing && route_is_shorter(next.route, best.route)))
            best = next;
    }
    return best;
}

/* Reports whether the GPU's port is near enough for GPUDirect, and what keeps it from a nearer. */
static void report_distance(struct doctor *doctor, int ordinal, struct gpu_port taken,
                            struct gpu_port nearest)
{
    enum distance distance = taken.route.distance;
    char finding[512], cure[256];
    int used = snprintf(finding, sizeof finding, "GPU %d's NIC is %s, %s", ordinal,
                        name_of(taken.port).text, distance_text(distance));
    bool misses_nearer = distance != DISTANCE_UNKNOWN && nearest.route.distance < distance;
    if (misses_nearer)
        snprintf(finding + used, sizeof finding - (size_t)used, "; the nearer %s %s",
                 name_of(nearest.port).text,
                 nearest.port->obstacle ? port_explain(nearest.port, &doctor->settings).cause
                                        : "was not seen to reach the aggregator");
    if (rdma_may_go_direct(&doctor->settings, distance)) {
        doctor_report(doctor, "distance", VERDICT_OK, NULL, "%s", finding);
        return;
    }
    snprintf(cure, sizeof cure,
             "%spushes go through host memory beyond %s; MUSTER_GPUDIRECT_LEVEL=%s sends them "
             "directly, which may be slower",
             misses_nearer ? "mend the nearer NIC, or accept that " : "",
             distance_name(rdma_gpudirect_level(&doctor->settings)),
             distance_name(MIN(distance, DISTANCE_SYS)));
    doctor_report(doctor, "distance", misses_nearer ? VERDICT_WARNING : VERDICT_NOTE, cure, "%s",
                  finding);
}

/* Adds a row. It takes over `gpu`, and any of the rest may be NULL. */
static void add_row(struct doctor *doctor, json_t *gpu, const struct rdma_port *port,
                    const char *distance, const char *path)
{
    json_array_append_new(doctor->table, json_pack("{so? ss? ss? ss?}", "gpu", gpu, "nic",
                                                   port ? name_of(port).text : NULL, "distance",
                                                   distance, "path", path));
}

void doctor_add_gpu(struct doctor *doctor, const struct gpu_findings *gpu)
{
    struct gpu_port taken = find_port(doctor, gpu->pci_address, gpu->nic, false);
    if (taken.port)
        report_distance(doctor, gpu->ordinal, taken, find_port(doctor, gpu->pci_address, "", true));
    add_row(doctor, json_integer(gpu->ordinal), taken.port,
            taken.port ? distance_name(taken.route.distance) : NULL,
            gpu->path[0] ? gpu->path : NULL);
}

static bool has_nic(const json_t *items, const char *nic)
{
    for (size_t i = 0; i < json_array_size(items); i++)
        if (strcmp(member_text(json_array_get(items, i), "nic"), nic) == 0)
            return true;
    return false;
}

void doctor_finish_table(struct doctor *doctor)
{
    for (const struct rdma_port *port = doctor->ports; port < doctor->ports + doctor->port_count;
         port++)
        if (port->obstacle == PORT_USABLE && !has_nic(doctor->table, name_of(port).text))
            add_row(doctor, NULL, port, NULL, NULL);
    for (size_t i = 0; i < json_array_size(doctor->table); i++) {
        json_t *row = json_array_get(doctor->table, i);
        const char *nic = member_text(row, "nic");
        json_object_set_new(row, "reaches",
                            has_nic(doctor->pairs, nic) ? doctor_reached_from(doctor, nic)
                                                        : json_null());
    }
}

/* A cell_formatter for a list of ports' names, which is null if no pair was tried. */
static void show_ports(struct buffer *out, const json_t *item, const char *key)
{
    const json_t *names = json_object_get(item, key);
    if (json_array_size(names) == 0)
        buffer_printf(out, json_is_array(names) ? "none" : "-");
    for (size_t i = 0; i < json_array_size(names); i++)
        buffer_printf(out, "%s%s", i ? "," : "", json_string_value(json_array_get(names, i)));
}

void doctor_format_table(const struct doctor *doctor, struct buffer *out)
{
    static const struct grid_column columns[] = {
        {"GPU", "gpu", show_count},
        {"NIC", "nic", show_text},
        {"DISTANCE", "distance", show_text},
        {"PATH", "path", show_text},
        {"REACHES THE AGGREGATOR'S", "reaches", show_ports},
    };
    grid_print(out, columns, COUNT_OF(columns), doctor->table, SIZE_MAX);
}
