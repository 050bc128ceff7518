#include "common/transport/ucx/context.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A UCX worker pins about 40 MB of buffers for each port. */
#define LOCKED_BYTES_PER_PORT (48 * MIB)

static const struct setting {
    const char *table; /* of a transport, or "" for UCP's own */
    const char *name;
    const char *value;
} settings[] = {
    /* Only the network: the ring is host memory, and the local transport serves a single host. */
    {"", "SHM_DEVICES", ""},
    {"", "ACC_DEVICES", ""},
    {"", "SELF_DEVICES", ""},
    /* Only a link over TCP has a listener. */
    {"", "SOCKADDR_TLS_PRIORITY", "tcp"},
    /* Else one unreachable worker would stop its ingest thread for minutes. */
    {"TCP_", "CONN_NB", "y"},
    /* Else a rendezvous may send a put. This does not stop UCX from taking one. */
    {"TCP_", "PUT_ENABLE", "n"},
};

/* By default a rendezvous over TCP takes a system call for each 8 KiB. UCX aborts on receiving more
 * than its own size, so a worker sends these only if the aggregator has said that it takes them. */
static const struct setting segment_sizes[] = {
    {"TCP_", "TX_SEG_SIZE", "256k"},
    {"TCP_", "RX_SEG_SIZE", "256k"},
};

/* Puts a setting in the UCX configuration. It sets the key both with and without a prefix such as
 * "TCP_", since UCX releases differ in which they take, and accept a key that they do not know. */
static void apply_setting(ucp_config_t *config, const struct setting *setting)
{
    char key[64];
    snprintf(key, sizeof key, "%s%s", setting->table, setting->name);
    ucp_config_modify(config, setting->name, setting->value);
    if (setting->table[0])
        ucp_config_modify(config, key, setting->value);
}

/* Applies one of Muster's defaults, unless its UCX_ variable is set. */
static void apply_default_setting(ucp_config_t *config, const struct setting *setting)
{
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_%s%s", setting->table, setting->name);
    if (!getenv(variable))
        apply_setting(config, setting);
}

/* Applies a number to all of UCX's RDMA transports, if it is set. `format` prints an int. */
static void apply_number(ucp_config_t *config, const char *name, const char *format,
                         struct rdma_number number)
{
    char value[16];
    snprintf(value, sizeof value, format, number.value);
    if (number.source)
        apply_setting(config, &(struct setting){"IB_", name, value});
}

static void apply_quality_of_service(ucp_config_t *config, const struct ucx_devices *devices)
{
    apply_number(config, "TRAFFIC_CLASS", "%d", devices->traffic_class);
    apply_number(config, "SL", "%d", devices->service_level);
    apply_number(config, "GID_INDEX", "%d", devices->gid_index);
    apply_number(config, "PKEY", "%#x", devices->partition_key);
    if (!devices->timeout.source)
        return;
    /* UCX takes a time, and turns it back into the exponent. 32 becomes 0, for never. */
    char time[32];
    int exponent = devices->timeout.value ? devices->timeout.value : 32;
    snprintf(time, sizeof time, "%lldns", 4096LL << exponent);
    ucp_config_modify(config, "RC_TIMEOUT", time);
}

bool context_may_enlarge_segments(void)
{
    return !getenv("UCX_TCP_TX_SEG_SIZE") && !getenv("UCX_TCP_RX_SEG_SIZE");
}

/* Fails if the UCX that is loaded lacks SRD, EFA's reliable transport. */
static int check_release_for_efa(struct muster_error *error)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    if (UCP_VERSION(major, minor) >= UCP_VERSION(1, 19))
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "EFA needs UCX 1.19 or later, and libucp.so.0 is of %u.%u.%u; put a later one on "
                "LD_LIBRARY_PATH",
                major, minor, release);
}

/* How much this process has already pinned for NICs, which counts against the same limit. */
static size_t pinned_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    size_t kib = 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, "VmPin:", strlen("VmPin:")) == 0)
            kib = strtoul(line + strlen("VmPin:"), NULL, 10);
    fclose(status);
    return kib * KIB;
}

/* Fails if UCX could not pin its buffers on these ports, since it would try for ever. */
static int check_locked_memory(const char *names, struct muster_error *error)
{
    size_t needed = pinned_bytes() + LOCKED_BYTES_PER_PORT;
    for (; *names; names++)
        needed += *names == ',' ? LOCKED_BYTES_PER_PORT : 0;
    /* This takes no memory, and the kernel judges it as it does a registration: by the limit, and
     * by a capability that a user namespace only seems to have. */
    void *trial = mmap(NULL, needed, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    if (trial != MAP_FAILED)
        munmap(trial, needed);
    else if (errno == EAGAIN || errno == EPERM)
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "UCX needs %zu MiB of locked memory; raise the limit (ulimit -l)",
                    (needed + MIB - 1) / MIB);
    return 0;
}

int context_open(const struct ucx_devices *devices, ucp_context_h *out, struct muster_error *error)
{
    if (devices->efa)
        TRY(check_release_for_efa(error));
    else if (devices->fabric)
        TRY(check_locked_memory(devices->names, error));
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return FAIL_UCX(error, status, "cannot read the UCX_ variables");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        apply_default_setting(config, &settings[i]);
    for (size_t i = 0; devices->large_segments && i < COUNT_OF(segment_sizes); i++)
        apply_default_setting(config, &segment_sizes[i]);
    apply_quality_of_service(config, devices);

    /* With no memory events, UCX 1.13 would otherwise register the whole address space for remote
     * writes, on a NIC that has on-demand paging. So the environment does not override this. */
    apply_setting(config, &(struct setting){"IB_", "REG_METHODS", "direct"});
    /* With a lane for keepalives, UCX 1.13 aborts on closing an endpoint whose peer has not yet
     * answered. The control connection has heartbeats. */
    if (devices->fabric)
        ucp_config_modify(config, "KEEPALIVE_INTERVAL", "inf");

    /* Without UCP_FEATURE_RMA, UCX does not serve a peer's puts in software. */
    const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                     .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    status = ucp_config_modify(config, "NET_DEVICES", devices->names);
    if (status == UCS_OK)
        status = ucp_init(&parameters, config, out);
    ucp_config_release(config);
    if (status != UCS_OK)
        return FAIL(
            error, MUSTER_E_UNSUPPORTED,
            "UCX cannot start on %s: %s; UCX_NET_DEVICES and UCX_TLS have to allow a device and a "
            "transport that `ucx_info -d` lists",
            devices->names, ucs_status_string(status));
    return 0;
}
