#include "worker/api/config.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "common/base/launcher.h"
#include "common/base/setting.h"
#include "common/base/text.h"
#include "common/token/given.h"
#include "common/transport/ports.h"

#define DEFAULT_RING_BYTES (16 * MIB)

enum { DEFAULT_CONNECT_TIMEOUT_MS = 60 * 1000, DEFAULT_TIMEOUT_MS = 10 * 60 * 1000 };

int copy_sized_struct(void *out, size_t size, const void *given, const char *name,
                      struct muster_error *error)
{
    memset(out, 0, size);
    if (!given)
        return 0;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > 4 * KIB)
        return FAIL(error, MUSTER_E_INVALID, "set struct_size to sizeof(struct %s)", name);
    for (size_t i = size; i < given_size; i++)
        if (((const uint8_t *)given)[i])
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "struct %s sets a member that libworker " MUSTER_VERSION
                        " does not have; upgrade the library",
                        name);
    memcpy(out, given, MIN(size, given_size));
    return 0;
}

/* Copies a text setting to `out`, trimmed: the option `given`, else the environment variable, else
 * "". */
static int load_text(const char *given, const char *variable, char *out, size_t capacity,
                     struct muster_error *error)
{
    const char *value = given ? given : setting_variable(variable);
    return setting_trim(value ? value : "", variable, out, capacity, error);
}

/* Sets config->token from the option, else MUSTER_TOKEN, else the file that MUSTER_TOKEN_FILE
 * names. Fails if there is none. */
static int load_token(struct config *config, struct muster_error *error)
{
    TRY(token_load(config->options.token, config->token, error));
    if (!config->token[0])
        return FAIL(error, MUSTER_E_DENIED,
                    "no token was given; set MUSTER_TOKEN or MUSTER_TOKEN_FILE to one that "
                    "`muster token JOB` prints on the aggregator's host");
    return 0;
}

/* Sets config->gpudirect from the option, or else MUSTER_GPUDIRECT. */
static int load_gpudirect(struct config *config, struct muster_error *error)
{
    static const struct {
        const char *word;
        enum gpudirect meaning;
    } words[] = {
        {"", GPUDIRECT_AUTO},           {"auto", GPUDIRECT_AUTO},
        {"require", GPUDIRECT_REQUIRE}, {"required", GPUDIRECT_REQUIRE},
        {"off", GPUDIRECT_OFF},         {"no", GPUDIRECT_OFF},
        {"false", GPUDIRECT_OFF},       {"0", GPUDIRECT_OFF},
    };
    char word[MAX_NAME_BYTES + 1];
    TRY(load_text(config->options.gpudirect, "MUSTER_GPUDIRECT", word, sizeof word, error));
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(word, words[i].word) == 0) {
            config->gpudirect = words[i].meaning;
            return 0;
        }
    }
    return FAIL(error, MUSTER_E_INVALID,
                "MUSTER_GPUDIRECT must be one of auto, require, off, not \"%s\"", word);
}

/* Fills config->transports with those to try, best first: the ones that the option or
 * MUSTER_TRANSPORT names, or else all. Only verbs can read a GPU, so it goes first if GPUDirect is
 * required, even on the aggregator's host. */
static int load_transports(struct config *config, struct muster_error *error)
{
    char list[MAX_NAME_BYTES + 1];
    uint32_t named;
    TRY(load_text(config->options.transport, "MUSTER_TRANSPORT", list, sizeof list, error));
    TRY(transport_set_parse(list[0] ? list : NULL, "MUSTER_TRANSPORT", &named, error));
    uint32_t left = named ? named : ALL_TRANSPORTS;
    size_t count = 0;
    if (config->gpudirect == GPUDIRECT_REQUIRE && left & transport_bit("verbs")) {
        config->transports[count++] = "verbs";
        left &= ~transport_bit("verbs");
    }
    for (const char *const *name = transport_names; *name; name++)
        if (left & transport_bit(*name))
            config->transports[count++] = *name;
    config->transports[count] = NULL;
    return 0;
}

/* Sets config->rdma. What it names has to be on this host only if the worker may use RDMA, which a
 * reader never does. */
static int load_rdma(struct config *config, struct muster_error *error)
{
    TRY(rdma_settings_load(&config->rdma, error));
    for (const char *const *name = config->transports; *name; name++)
        if (transport_is_module(*name) && !config->options.reader)
            return ports_check("/sys", &config->rdma, error);
    return 0;
}

/* Checks the rank and world size in the options, or takes them from the environment if neither is
 * given. A reader needs neither. */
static int load_rank(struct muster_options *options, struct muster_error *error)
{
    if (options->reader)
        return 0;
    if (options->world_size == 0 && options->rank == 0)
        return launcher_read_rank(&options->rank, &options->world_size, error);
    if (options->world_size > MAX_WORLD_SIZE)
        return FAIL(error, MUSTER_E_LIMIT, "world_size is %d, and the limit is %d",
                    options->world_size, MAX_WORLD_SIZE);
    if (options->rank < 0 || options->rank >= options->world_size)
        return FAIL(error, MUSTER_E_INVALID, "rank %d is not in a world_size of %d", options->rank,
                    options->world_size);
    return 0;
}

/* Sets the text by which the aggregator knows which ranks were started together, and what kind of
 * text it is. It comes from the first of: the option `launch`, the option `launch_id`,
 * MUSTER_LAUNCH, and the launcher's environment. It also notes how the launcher starts and restarts
 * ranks. A reader or a lone rank takes only a name given by `launch` or MUSTER_LAUNCH. */
static int load_launch(struct config *config, struct muster_error *error)
{
    const struct muster_options *options = &config->options;
    const char *name = options->launch_id && !options->launch ? "" : options->launch;
    TRY(load_text(name, "MUSTER_LAUNCH", config->launch, sizeof config->launch, error));
    if (config->launch[0]) {
        config->launch_kind = LAUNCH_NAMED;
        return text_check_name(config->launch, "MUSTER_LAUNCH", error);
    }
    if (options->launch_id)
        TRY(text_check_name(options->launch_id, "launch_id", error));
    if (options->reader || options->world_size == 1)
        return 0;
    if (options->launch_id)
        memcpy(config->launch, options->launch_id, strlen(options->launch_id) + 1);
    if (options->launch_id || launcher_identify_launch(options->world_size, config->launch))
        config->launch_kind = LAUNCH_IDENTIFIED;
    config->launcher_restarts = launcher_restarts_ranks();
    if (!options->launch_id || config->launcher_restarts)
        config->starter = launcher_find_starter(options->rank, options->world_size);
    return 0;
}

/* Checks the range of the option `*timeout_ms`. If the option is 0, sets it from the environment
 * variable, or else to `default_ms`. */
static int load_timeout(int64_t *timeout_ms, const char *variable, int64_t default_ms,
                        struct muster_error *error)
{
    if (*timeout_ms < 0 || *timeout_ms > MAX_DURATION_MS)
        return FAIL(error, MUSTER_E_INVALID, "a timeout must be from 1 ms to 365 days");
    if (*timeout_ms)
        return 0;
    *timeout_ms = default_ms;
    const char *value = setting_variable(variable);
    return value ? setting_duration(value, variable, 1, timeout_ms, error) : 0;
}

/* Checks the ring's `*size`, and rounds it down to a power of two. A size of 0 is first replaced by
 * MUSTER_RING_SIZE, or else the default. */
static int load_ring_size(size_t *size, struct muster_error *error)
{
    const char *value = setting_variable("MUSTER_RING_SIZE");
    if (!*size && value)
        TRY(setting_size(value, "MUSTER_RING_SIZE", MIN_RING_BYTES, MAX_RING_BYTES, size, error));
    if (!*size)
        *size = DEFAULT_RING_BYTES;
    if (*size < MIN_RING_BYTES || *size > MAX_RING_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "ring_size must be from 64 KiB to 4 GiB");
    *size = floor_power_of_two(*size);
    return 0;
}

/* The end of the error for a missing address, under a launcher that may have held it back. */
static const char *forwarding_advice(void)
{
    if (setting_variable("OMPI_COMM_WORLD_RANK"))
        return ". Give mpirun -x MUSTER_ADDRESS -x MUSTER_TOKEN";
    if (setting_variable("SLURM_STEP_ID"))
        return ". If srun has --export, add MUSTER_ADDRESS,MUSTER_TOKEN to its list";
    return "";
}

int config_load(struct config *config, const struct muster_options *given,
                struct muster_error *error)
{
    struct muster_options *options = &config->options;
    TRY(copy_sized_struct(options, sizeof *options, given, "muster_options", error));
    const char *address = options->address ? options->address : setting_variable("MUSTER_ADDRESS");
    TRY(address_clean(address ? address : "", "MUSTER_ADDRESS", config->address,
                      sizeof config->address, error));
    if (!config->address[0])
        return FAIL(error, MUSTER_E_INVALID,
                    "no aggregator was given; start this program with `muster run -- PROGRAM`, or "
                    "set MUSTER_ADDRESS to the HOST:PORT of `muster serve`%s",
                    forwarding_advice());
    TRY(load_token(config, error));
    TRY(load_gpudirect(config, error));
    TRY(load_transports(config, error));
    TRY(load_rdma(config, error));
    TRY(load_rank(options, error));
    TRY(load_launch(config, error));
    TRY(load_ring_size(&options->ring_size, error));
    TRY(load_timeout(&options->connect_timeout_ms, "MUSTER_CONNECT_TIMEOUT",
                     DEFAULT_CONNECT_TIMEOUT_MS, error));
    TRY(load_timeout(&options->timeout_ms, "MUSTER_TIMEOUT", DEFAULT_TIMEOUT_MS, error));
    gethostname(config->host, sizeof config->host - 1);

    options->address = options->token = NULL;
    options->launch = options->launch_id = options->transport = options->gpudirect = NULL;
    return 0;
}
