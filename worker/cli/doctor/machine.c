/* The doctor's checks that need neither an aggregator nor a GPU. */
#include <inttypes.h>
#include <sys/resource.h>

#include "common/transport/modules.h"
#include "worker/cli/doctor/doctor.h"

/* A default ring or the largest window, and the queues beside it. */
#define ENOUGH_LOCKED_BYTES (MAX_WINDOW_BYTES + MIB)

/* Reports an RDMA port's address, or why verbs cannot use it. */
static void check_rdma_port(struct doctor *doctor, const struct rdma_port *port)
{
    if (port->obstacle != PORT_USABLE) {
        struct obstacle_text text = port_explain(port, &doctor->settings);
        bool is_no_fault = port->obstacle == PORT_EXCLUDED || port->obstacle == PORT_NOT_VERBS;
        doctor_report(doctor, "rdma", is_no_fault ? VERDICT_NOTE : VERDICT_WARNING, text.cure,
                      "%s port %d %s", port->nic, port->number, text.cause);
    } else if (port->address.size == 0) {
        doctor_report(doctor, "rdma", VERDICT_OK, NULL, "%s port %d is ACTIVE (%s)", port->nic,
                      port->number, port->link_layer);
    } else {
        char text[ADDRESS_TEXT_BYTES];
        address_format(&port->address, text);
        *strrchr(text, ':') = '\0';
        doctor_report(doctor, "rdma", VERDICT_OK, NULL, "%s port %d is ACTIVE (%s), at %s on %s",
                      port->nic, port->number, port->link_layer, text, port->interface);
    }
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
    (void)rdma_settings_load(&doctor->settings, NULL);
    doctor->port_count = ports_list("/sys", &doctor->settings, NULL, doctor->ports);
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
