/* Finding a transport by name. */
#include "common/transport/modules.h"
#include "common/transport/ucx/setup.h"

/* As module_load, with the cure in the error. */
static int load_module(const char *name, const struct transport **out, struct muster_error *error)
{
    const char *cure;
    struct muster_error cause;
    if (module_load(name, out, &cure, &cause) == 0)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED, "%s; %s", cause.message, cure);
}

/* Finds a transport by name, loads its module if it has one, and checks that this machine can use
 * it. */
int transport_find(const char *name, const struct transport **out, struct muster_error *error)
{
    if (strcmp(name, "local") == 0)
        *out = &local_transport;
    else if (strcmp(name, "tcp") == 0)
        *out = &tcp_transport;
    else if (transport_is_module(name))
        TRY(load_module(name, out, error));
    else
        return FAIL(error, MUSTER_E_UNSUPPORTED, "no such transport");
    return (*out)->probe ? (*out)->probe(error) : 0;
}

/* Fails if automatic selection should skip the transport `name` as no faster than plain TCP. That
 * is so only for "ucx", when it would have no RDMA port for the peer of the socket `control`. */
int transport_check_for_auto(const char *name, int control, const struct rdma_settings *settings,
                             struct muster_error *error)
{
    if (strcmp(name, "ucx") != 0)
        return 0;
    struct ucx_devices devices;
    return ucx_devices_choose_rdma(control, settings, &devices, error);
}
