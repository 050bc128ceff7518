#include "tests/gpu/standin/tcp_nic.h"

#include <stdlib.h>

#include "common/transport/transport.h"
#include "tests/support/c/stream.h"

static const struct tcp_nic *_Atomic chosen;
static _Atomic bool is_cut;
static _Atomic size_t lost_bytes;
static _Atomic size_t joins;

/* The present link. The worker's lock guards these. */
static struct transport transport;
static const struct tcp_nic *nic;
static bool is_proved[STANDIN_GPUS];
static bool is_broken;

static int probe_gpu_ring(struct link *link, const struct device_ring *ring, uint64_t seed,
                          struct muster_error *failure)
{
    enum nic_support support = nic->support[ring->slot];
    if (support == NIC_REFUSES || (standin.bar1_size && ring->size > standin.bar1_size))
        return FAIL(failure, MUSTER_E_SYSTEM, "%s cannot register GPU memory", nic->name);
    const void *room =
        standin_backing((CUdeviceptr)device_ring_probe_room(ring), GPU_PROBE_ROOM_BYTES);
    bool is_intact = support == NIC_READS;
    for (size_t i = 0; i < GPU_PROBE_BYTES / sizeof(uint64_t); i++)
        is_intact &= ((const uint64_t *)room)[i] == gpu_probe_word(seed, i);
    is_proved[ring->slot] = is_intact;
    is_broken = support == NIC_FAULTS;
    link->gpu_probe = is_intact ? GPU_PROBE_INTACT : GPU_PROBE_GARBLED;
    if (is_broken)
        link->gpu_probe = GPU_PROBE_PENDING;
    return 0;
}

static int dial(const struct link_params *params, struct link **out, struct muster_error *failure)
{
    TRY(tcp_transport.dial(params, out, failure));
    nic = chosen && chosen->name ? chosen : NULL;
    transport.probe_gpu_ring = nic ? probe_gpu_ring : NULL;
    if (nic)
        snprintf((*out)->own_port.nic, sizeof(*out)->own_port.nic, "%s", nic->name);
    memset(is_proved, 0, sizeof is_proved);
    is_cut = nic && nic->is_cut;
    is_broken = false;
    return 0;
}

static void join(struct link *link, const struct nonce *ticket, uint64_t position)
{
    tcp_transport.join(link, ticket, position);
    joins++;
}

static int progress(struct link *link, struct muster_error *failure)
{
    if (is_broken)
        return FAIL(failure, MUSTER_E_DISCONNECTED, "%s had a protection error", nic->name);
    return tcp_transport.progress(link, failure);
}

static int send_segment(struct link *link, const struct segment *segments, size_t count,
                        size_t *taken, struct muster_error *failure)
{
    (void)count;
    struct segment segment = segments[0];
    if (segment.device && !is_proved[segment.device->slot])
        abort();
    if (segment.device)
        segment.data = standin_backing((CUdeviceptr)segment.data, segment.size);
    if (!is_cut)
        return tcp_transport.send(link, &segment, 1, taken, failure);
    lost_bytes += *taken = segment.size;
    return 0;
}

static void make_transport(void) __attribute__((constructor));
static void make_transport(void)
{
    transport = tcp_transport;
    transport.dial = dial;
    transport.join = join;
    transport.progress = progress;
    transport.send = send_segment;
}

/* The linker puts this in place of transport_find. */
transport_finder find_tcp_nic __asm__("__wrap_transport_find");
int find_tcp_nic(const char *name, const struct transport **out, struct muster_error *failure)
{
    *out = &transport;
    return strcmp(name, "tcp") == 0 ? 0 : FAIL(failure, MUSTER_E_UNSUPPORTED, "not in this test");
}

void tcp_nic_choose(const struct tcp_nic *next)
{
    chosen = next;
}

void tcp_nic_cut(void)
{
    is_cut = true;
}

size_t tcp_nic_lost_bytes(void)
{
    return lost_bytes;
}

void tcp_nic_fail_over(const struct tcp_nic *next)
{
    size_t before = joins;
    chosen = next;
    cut_connections(true);
    AWAIT(joins > before);
}
