#include "server/cli/run_environment.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define TORCHRUN_PREFIX "TORCHELASTIC_"

/* Binds a socket to a free loopback port, and never listens on it. The kernel then gives that port
 * to nobody who asks for a free one, though rank 0 may bind it by number. */
static int reserve_port(struct run_environment *environment, struct muster_error *error)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int holder = environment->port_holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (holder < 0 || setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(holder, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockname(holder, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        return FAIL_ERRNO(error, "cannot find a free port for MASTER_PORT");
    environment->port = ntohs(address.sin_port);
    return 0;
}

int run_environment_init(struct run_environment *environment, const struct host *host,
                         size_t world_size, struct muster_error *error)
{
    *environment = (struct run_environment){host, world_size, .port_holder = -1};
    return world_size ? reserve_port(environment, error) : 0;
}

/* Appends NAME=value and a NUL to `text`. */
static void add_text(struct buffer *text, const char *name, const char *value)
{
    buffer_printf(text, "%s=%s", name, value);
    buffer_append_zeros(text, 1);
}

/* Appends NAME=number and a NUL to `text`. */
static void add_number(struct buffer *text, const char *name, size_t number)
{
    buffer_printf(text, "%s=%zu", name, number);
    buffer_append_zeros(text, 1);
}

/* Replaces environment->text with the variables that `muster run` sets for that rank. */
static void write_own_variables(struct run_environment *environment, size_t rank)
{
    struct buffer *text = &environment->text;
    const struct host *host = environment->host;
    text->size = 0;
    add_text(text, "MUSTER_ADDRESS", service_address(host->service));
    add_text(text, "MUSTER_TOKEN", host->token);
    if (service_http_address(host->service))
        add_text(text, "MUSTER_HTTP_ADDRESS", service_http_address(host->service));
    if (!environment->world_size)
        return;
    static const char *const ranks[] = {"MUSTER_RANK", "RANK", "LOCAL_RANK"};
    static const char *const sizes[] = {"MUSTER_WORLD_SIZE", "WORLD_SIZE", "LOCAL_WORLD_SIZE"};
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        add_number(text, ranks[i], rank);
        add_number(text, sizes[i], environment->world_size);
    }
    /* A Python rank that has this parent is its rank's only process, so the run is its launch. */
    add_number(text, "MUSTER_STARTED_BY", (size_t)getpid());
    add_number(text, "GROUP_RANK", 0);
    add_text(text, "MASTER_ADDR", "127.0.0.1");
    add_number(text, "MASTER_PORT", environment->port);
}

/* Whether an inherited NAME=value is to be left out: one of the first `own_count` variables
 * replaces it, or it would tell these ranks that an outer torchrun has started them. */
static bool is_replaced(const struct run_environment *environment, size_t own_count,
                        const char *inherited)
{
    for (size_t i = 0; i < own_count; i++) {
        const char *own = environment->variables[i];
        if (strncmp(inherited, own, strcspn(own, "=") + 1) == 0)
            return true;
    }
    return environment->world_size &&
           strncmp(inherited, TORCHRUN_PREFIX, strlen(TORCHRUN_PREFIX)) == 0;
}

int run_environment_build(struct run_environment *environment, size_t rank,
                          struct muster_error *error)
{
    write_own_variables(environment, rank);
    const struct buffer *text = &environment->text;
    size_t inherited_count = 0;
    while (environ[inherited_count])
        inherited_count++;
    free((void *)environment->variables);
    /* Each of its own takes at least a byte of the text. */
    environment->variables = calloc(text->size + inherited_count + 1, sizeof(char *));
    if (text->failed || !environment->variables)
        return FAIL_MEMORY(error);
    size_t own_count = 0;
    for (char *at = (char *)text->data; at < (char *)text->data + text->size; at += strlen(at) + 1)
        environment->variables[own_count++] = at;
    for (size_t i = 0, count = own_count; i < inherited_count; i++)
        if (!is_replaced(environment, own_count, environ[i]))
            environment->variables[count++] = environ[i];
    return 0;
}

void run_environment_free(struct run_environment *environment)
{
    if (environment->port_holder >= 0)
        close(environment->port_holder);
    buffer_free(&environment->text);
    free((void *)environment->variables);
}
