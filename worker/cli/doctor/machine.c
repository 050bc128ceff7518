/* The doctor's checks that need neither an aggregator nor a GPU. */
#include <inttypes.h>
#include <sys/resource.h>

#include "common/transport/modules.h"
#include "worker/cli/doctor/doctor.h"

/* A default ring or the largest window, and the queues beside it. */
#define ENOUGH_LOCKED_BYTES (MAX_WINDOW_BYTES + MIB)

/* Appends a setting that is a number, if it is set. */
static void add_number(struct buffer *text, const struct rdma_number *number, bool in_hexadecimal)
{
    if (number->source)
        buffer_printf(text, in_hexadecimal ? " %s=0x%04x" : " %s=%d", number->source,
                      number->value);
}

/* Loads the RDMA settings, and reports those in force or what is wrong with them. */
static void check_settings(struct doctor *doctor)
{
    struct rdma_settings *settings = &doctor->settings;
    struct muster_error error;
    if (rdma_settings_load(settings, &error) != 0 ||
        ports_check(doctor->sysfs, settings, &error) != 0) {
        doctor_report(doctor, "settings", VERDICT_FAILED, "correct it, or unset it", "%s",
                      error.message);
        *settings = (struct rdma_settings){0};
        return;
    }
    struct buffer text = {0};
    if (settings->nics_source)
        buffer_printf(&text, " %s", settings->nics_source);
    add_number(&text, &settings->traffic_class, false);
    add_number(&text, &settings->service_level, false);
    add_number(&text, &settings->partition, settings->partition_is_key);
    add_number(&text, &settings->gid_index, false);
    add_number(&text, &settings->timeout, false);
    if (settings->force_rdma_cm)
        buffer_printf(&text, " MUSTER_RDMA_CM=1");
    if (settings->gpudirect_level.source)
        buffer_printf(&text, " %s=%s", settings->gpudirect_level.source,
                      distance_name(rdma_gpudirect_level(settings)));
    if (text.size > 0)
        doctor_report(doctor, "settings", VERDICT_OK, NULL, "RDMA follows%s", buffer_text(&text));
    buffer_free(&text);
}

/* Reports how an RDMA port is addressed, or why verbs cannot use it. */
static void check_rdma_port(struct doctor *doctor, const struct rdma_port *port)
{
    if (port->obstacle != PORT_USABLE) {
        struct obstacle_text text = port_explain(port, &doctor->settings);
        bool is_no_fault = port->obstacle == PORT_EXCLUDED || port->obstacle == PORT_NOT_VERBS;
        doctor_report(doctor, "rdma", is_no_fault ? VERDICT_NOTE : VERDICT_WARNING, text.cure,
                      "%s port %d %s", port->nic, port->number, text.cause);
        return;
    }
    struct buffer text = {0};
    if (port->kind == PORT_INFINIBAND)
        buffer_printf(&text, "InfiniBand, LID %d, partition 0x%04x", port->lid, port->pkey);
    else if (port->kind == PORT_ROCE)
        buffer_printf(&text, "RoCE v%d, GID %d", port->roce_v2 ? 2 : 1, port->gid_index);
    else
        buffer_printf(&text, "iWARP");
    buffer_printf(&text, ", %" PRIu32 " Gb/s)", port->rate_gbps);
    if (port->address.size) {
        char address[ADDRESS_TEXT_BYTES];
        address_format(&port->address, address);
        *strrchr(address, ':') = '\0';
        buffer_printf(&text, ", at %s on %s", address, port->interface);
    }
    doctor_report(doctor, "rdma", VERDICT_OK, NULL, "%s port %d is ACTIVE (%s", port->nic,
                  port->number, buffer_text(&text));
    buffer_free(&text);
}

/* Reports whether RLIMIT_MEMLOCK lets the verbs transport register its buffers at their full
 * size. */
static void check_locked_memory(struct doctor *doctor)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    uint64_t kib = limit.rlim_cur / KIB;
    if (limit.rlim_cur == RLIM_INFINITY)
        doctor_report(doctor, "locked memory", VERDICT_OK, NULL, "unlimited");
    else if (limit.rlim_cur >= ENOUGH_LOCKED_BYTES)
        doctor_report(doctor, "locked memory", VERDICT_OK, NULL, "%" PRIu64 " KiB", kib);
    else
        doctor_report(doctor, "locked memory", doctor->port_count ? VERDICT_WARNING : VERDICT_NOTE,
                      "`ulimit -l unlimited`; LimitMEMLOCK=infinity for systemd; --ulimit "
                      "memlock=-1 for Docker",
                      "%" PRIu64 " KiB, so verbs will use smaller rings and windows", kib);
}

/* What to do about a transport that is loaded, but cannot work on this machine. */
static const char *cure_for_no_device(const struct doctor *doctor)
{
    if (doctor->port_count == 0)
        return "nothing to install; run on a host that has an RDMA NIC, or use another transport";
    return "give a container /dev/infiniband, and install the NIC's provider (conda: rdma-core; "
           "apt: ibverbs-providers; dnf: libibverbs)";
}

/* Reports that the transport is available, or whether it was not built, lacks a library or has no
 * device. */
static void check_transport(struct doctor *doctor, const char *name)
{
    const struct transport *transport;
    struct muster_error error;
    const char *cure = cure_for_no_device(doctor);
    if ((!transport_is_module(name) || module_load(name, &transport, &cure, &error) == 0) &&
        transport_find(name, &transport, &error) == 0)
        doctor_report(doctor, "transport", VERDICT_OK, NULL, "%s is available", name);
    else
        doctor_report(doctor, "transport", doctor->port_count ? VERDICT_WARNING : VERDICT_NOTE,
                      cure, "%s is not available: %s", name, error.message);
}

void doctor_check_machine(struct doctor *doctor)
{
    check_settings(doctor);
    doctor->port_count = ports_list(doctor->sysfs, &doctor->settings, NULL, doctor->ports);
    for (size_t i = 0; i < doctor->port_count; i++)
        check_rdma_port(doctor, &doctor->ports[i]);
    if (doctor->port_count == 0)
        doctor_report(doctor, "rdma", VERDICT_NOTE,
                      "if there is a NIC, load its driver, and give a container /dev/infiniband",
                      "no RDMA device, so rows between hosts go over TCP");
    check_locked_memory(doctor);
    for (const char *const *name = transport_names; *name; name++)
        check_transport(doctor, *name);
}
