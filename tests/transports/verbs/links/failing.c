/* How verbs links fail. links.sh adds the spare device, and runs these one at a time. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/transport/verbs/address.h"
#include "tests/transports/verbs/links/ends.h"
#include "tests/transports/verbs/links/spies.h"

#define SPARE_HOST "203.0.113.129"

/* The device `spare` is at SPARE_HOST, on a cable to nothing. */
static void need_spare_device(void)
{
    if (!getenv("SOFTROCE_VM"))
        SKIP("no hardware: it needs a spare device, which only the virtual machine has");
}

Test(failing, a_failed_completion_names_the_ports_the_status_and_the_vendor_code)
{
    static struct ends ends;
    OK(ends_connect(&ends));
    struct ibv_qp_attr failed = {.qp_state = IBV_QPS_ERR};
    EQUAL(ibv_modify_qp(spies.newest_queue_pair, &failed, IBV_QP_STATE), 0);
    await_failure(&ends.aggregator.link, 1);
    const struct link_port *port = &ends.worker.link->own_port;
    char names[256];
    snprintf(names, sizeof names, "%s:%d to %s:%d at %s: ", port->nic, port->number, port->nic,
             port->number, port->gid);
    FAILS(error.code, MUSTER_E_DISCONNECTED, names);
    CONTAINS(error.message, "(status 5, vendor code 0x");
}

/* The links are idle, so nothing but the port's event can fail them. */
Test(failing, a_port_that_goes_down_fails_all_of_its_links_and_no_other)
{
    need_spare_device();
    static struct ends first = {SPARE_HOST}, paired = {SPARE_HOST}, elsewhere;
    static struct ends by_cm = {SPARE_HOST, .worker.settings.force_rdma_cm = true};
    OK(ends_connect(&first));
    OK(ends_connect(&paired));
    OK(ends_connect(&by_cm));
    OK(ends_connect(&elsewhere));
    ends_close(&first); /* it was reading the events for all */

    EQUAL(system("ip link set spare1 down"), 0); // NOLINT(cert-env33-c): the command is our own
    struct link *links[] = {paired.worker.link, paired.aggregator.link, by_cm.worker.link,
                            by_cm.aggregator.link};
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        links[await_failure(links, COUNT_OF(links))] = NULL;
        FAILS(error.code, MUSTER_E_DISCONNECTED,
              "spare:1 to spare:1 at ::ffff:" SPARE_HOST ": the port went down");
    }
    ends_carry_bytes(&elsewhere);
    /* NOLINTNEXTLINE(cert-env33-c): the command is our own */
    AWAIT(system("ip link set spare1 up && rdma link show spare/1 | grep -q ACTIVE") == 0);
}

Test(failing, a_peer_out_of_reach_blocks_neither_the_offer_nor_the_close)
{
    need_spare_device();
    static struct ends ends = {SPARE_HOST};
    OK(ends_request(&ends));
    struct queue_pair_address nobody;
    memcpy(&nobody, ends.worker.link->request, sizeof nobody);
    nobody.port.gid[15]++;

    /* Had the offer waited for the address, it would have failed. */
    size_t before = count_descriptors(getpid());
    OK(ends_offer(&ends, &nobody));
    ends.worker.link->transport->close(ends.aggregator.link);
    close(ends.aggregator.params.control);
    EQUAL(count_descriptors(getpid()), before);

    OK(ends_offer(&ends, &nobody));
    FAILS(ends_await_offer(&ends), MUSTER_E_DISCONNECTED,
          "at ::ffff:203.0.113.130: cannot reach the peer's port");
    ends_close(&ends);
    /* NOLINTNEXTLINE(cert-env33-c): the command is our own */
    AWAIT(system("rdma resource show pd dev spare | grep -q ' pid '") != 0);
}
