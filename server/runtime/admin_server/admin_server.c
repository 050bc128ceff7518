#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/transport/ports.h"
#include "common/transport/set.h"
#include "server/runtime/admin_server/private.h"

/* Fills in the process's resident memory, and the size and free space of the disk. */
static void measure_system_gauges(struct admin *admin, struct stats *stats)
{
    const struct admin_server *server = CONTAINER_OF(admin, struct admin_server, admin);
    char pages[256]; /* the whole size, the resident size, and more */
    if (setting_read_file("/proc/self/statm", "statm", pages, sizeof pages, NULL) == 0)
        stats->memory_resident_bytes =
            strtod(strchrnul(pages, ' '), NULL) * (double)sysconf(_SC_PAGESIZE);
    struct statvfs disk;
    if (statvfs(server->disk_path, &disk) == 0) {
        stats->disk_free_bytes = (double)disk.f_bavail * (double)disk.f_frsize;
        stats->disk_size_bytes = (double)disk.f_blocks * (double)disk.f_frsize;
    }
}

/* Lists this host's RDMA ports, or none if verbs is not on offer. */
static size_t list_ports(struct admin *admin, struct rdma_port *ports)
{
    const struct transport_policy *policy = &admin->aggregator->transports;
    if (policy->withheld & transport_bit("verbs"))
        return 0;
    return ports_list("/sys", admin->aggregator->rdma, NULL, ports);
}

static void *run_admin_thread(void *argument)
{
    struct admin_server *server = argument;
    event_base_loop(server->base, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

/* Sets up the admin server's event loop, and HTTP if `http` gives an address, and starts its
 * thread. */
static int start_admin_thread(struct admin_server *server, const char *http,
                              struct muster_error *error)
{
    server->base = event_base_new();
    if (!server->base)
        return FAIL_ERRNO(error, "cannot make an event loop");
    TRY(admin_clients_init(server, error));
    TRY(admin_queries_init(server, error));
    if (http)
        TRY(http_start(server, http, error));
    if (pthread_create(&server->thread, NULL, run_admin_thread, server) != 0)
        return FAIL_START(error, "cannot start the thread that answers admins");
    server->running = true;
    pthread_setname_np(server->thread, "muster-admin");
    return 0;
}

int admin_server_start(struct aggregator *aggregator, const struct admin_server_config *config,
                       struct admin_server **out, struct muster_error *error)
{
    struct admin_server *server = malloc(sizeof *server);
    if (!server)
        return FAIL_MEMORY(error);
    *server = (struct admin_server){{aggregator, RECOVERING, clock_ms(), config->memory_budget,
                                     measure_system_gauges, list_ports},
                                    config->disk_path,
                                    config->secret_watch};
    pthread_mutex_init(&server->lock, NULL);
    int status = start_admin_thread(server, config->http, error);
    if (status == 0)
        *out = server;
    else
        admin_server_stop(server);
    return status;
}

void admin_server_set_readiness(struct admin_server *server, enum readiness readiness)
{
    server->admin.readiness = readiness;
}

struct query_handler *admin_server_query_handler(struct admin_server *server)
{
    return &server->query_handler;
}

const char *admin_server_http_address(const struct admin_server *server)
{
    return server->http ? server->http_address : NULL;
}

void admin_server_stop(struct admin_server *server)
{
    if (!server)
        return;
    if (server->running) {
        event_base_loopexit(server->base, NULL);
        pthread_join(server->thread, NULL);
    }
    admin_queries_free(server);
    admin_clients_free(server);
    if (server->http)
        evhttp_free(server->http);
    if (server->base)
        event_base_free(server->base);
    pthread_mutex_destroy(&server->lock);
    free(server);
}
