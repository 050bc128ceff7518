#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/setting.h"
#include "common/transport/modules.h"
#include "common/transport/ports.h"
#include "common/transport/set.h"
#include "common/transport/ucx/setup.h"
#include "server/base/log.h"
#include "server/cli/cli.h"
#include "server/cli/default_journal.h"
#include "server/cli/exit_guard.h"

enum { DEFAULT_LEASE_MS = 30000, MAX_THREADS = 1024 };

/* How long a stop waits for the threads. A sanitizer slows them, and checks for leaks only if they
 * have all ended. */
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
enum { ORDERLY_STOP_MS = 20000 };
#else
enum { ORDERLY_STOP_MS = 400 };
#endif

/* Signal settings and limits as this process found them, to restore in its children. */
static struct {
    sigset_t blocked;
    struct sigaction on_broken_pipe;
    struct sigaction on_file_too_large;
    struct rlimit descriptors;
} original;

void host_describe_flags(struct host *host, struct flag out[static HOST_FLAGS])
{
    const struct flag flags[] = {
        {"--listen", "HOST:PORT", "where workers connect; port 0 picks a free one", &host->listen},
        {"--http", "HOST:PORT", "serve the dashboard, /metrics, probes and the API there",
         &host->http},
        {"--transports", "LIST", "those on offer (local,verbs,tcp, and ucx over RDMA)",
         &host->transports},
        {"--lease", "SECONDS", "how long a worker may be silent before it is lost (30)",
         &host->lease},
        {"--address-file", "FILE", "once ready, write MUSTER_ADDRESS and MUSTER_TOKEN there",
         &host->address_file},
        {"--job", "NAME", "the job that this token is for (default)", &host->job},
        {"--secret-file", "FILE", "what tokens are derived from; made if it is not there",
         &host->secret_file},
        {"--threads", "N", "for assembly and metrics (one a core)", &host->threads},
        {"--log-level", "LEVEL", "debug, info, warning or error", &host->log_level},
        {"--log-format", "FORMAT", "text or json (text)", &host->log_format},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        out[i] = flags[i];
    storage_describe_flags(&host->storage, out + COUNT_OF(flags));
}

/* Applies --log-format and --log-level. */
static int configure_log(const struct host *host, struct muster_error *error)
{
    const char *format = host->log_format ? host->log_format : "text";
    if (strcasecmp(format, "text") != 0 && strcasecmp(format, "json") != 0)
        return FAIL(error, MUSTER_E_INVALID, "--log-format must be text or json, not \"%s\"",
                    format);
    log_set_json(strcasecmp(format, "json") == 0);
    if (!host->log_level)
        return 0;
    for (enum log_level level = 0; level < LOG_NOTHING; level++) {
        if (strcasecmp(host->log_level, log_level_names[level]) == 0 ||
            (level == LOG_WARNING && strcasecmp(host->log_level, "warn") == 0)) {
            log_set_level(level);
            return 0;
        }
    }
    return FAIL(error, MUSTER_E_INVALID,
                "--log-level must be debug, info, warning or error, not \"%s\"", host->log_level);
}

/* Writes the aggregator's addresses and token to --address-file, as environment variables.
 * Needs `address_file_mutex`. */
static int write_address_file(struct host *host, struct muster_error *error)
{
    const char *http = service_http_address(host->service);
    struct buffer text = {0};
    buffer_printf(&text, "MUSTER_ADDRESS=%s\nMUSTER_TOKEN=%s\n", service_address(host->service),
                  host->newest_token);
    if (http)
        buffer_printf(&text, "MUSTER_HTTP_ADDRESS=%s\n", http);
    int status = text.failed
                     ? FAIL_MEMORY(error)
                     : write_private_file(host->address_file, buffer_text(&text), true, error);
    buffer_free(&text);
    host->wrote_address_file |= status == 0;
    return status;
}

/* The job whose token the aggregator hands out. */
static const char *job_of(const struct host *host)
{
    return host->job ? host->job : "default";
}

/* Puts the token that a new secret signs in the address file, if there is one. */
static void on_rotation(void *context, const struct secret *secret)
{
    struct host *host = context;
    struct muster_error error;
    pthread_mutex_lock(&host->address_file_mutex);
    if (token_derive(secret, job_of(host), host->newest_token, &error) != 0 ||
        (host->wrote_address_file && write_address_file(host, &error) != 0))
        log_event(LOG_WARNING, "the address file keeps the old secret's token: %s", error.message);
    pthread_mutex_unlock(&host->address_file_mutex);
}

/* Decides which transports are on offer. Whoever reaches a port of UCX over TCP can write to this
 * process's memory, so only the flag allows that, and only on a host with no RDMA port for UCX. */
static int configure_transports(struct host *host, struct muster_error *error)
{
    uint32_t named;
    TRY(transport_set_parse(host->transports, host->embedded ? "MUSTER_TRANSPORT" : "--transports",
                            &named, error));
    struct transport_policy *policy = &host->transport_policy;
    policy->withheld = named ? ALL_TRANSPORTS & ~named : 0;
    if (ucx_host_has_fabric())
        return 0;
    policy->ucx_over_tcp = !host->embedded && named & transport_bit("ucx");
    if (!policy->ucx_over_tcp)
        policy->withheld |= transport_bit("ucx");
    return 0;
}

/* Whether the aggregator's one address is on loopback, so that its ranks need no RDMA. */
static bool serves_only_this_host(const struct host *host)
{
    const char *address = service_address(host->service);
    return !strchr(address, ',') &&
           (strncmp(address, "127.", 4) == 0 || strncmp(address, "[::1]", 5) == 0);
}

void host_log_transports(const struct host *host)
{
    const struct transport_policy *policy = &host->transport_policy;
    log_event(LOG_INFO, "transports on offer: %s%s", transport_set_text(~policy->withheld).text,
              policy->ucx_over_tcp ? "; with no RDMA port here, ucx opens TCP ports through which "
                                     "anyone can write to this process's memory"
                                   : "");
    struct muster_error unused;
    if (!serves_only_this_host(host) && module_check_for_rdma(~policy->withheld, &unused) != 0)
        log_event(LOG_WARNING, "%s", unused.message);
}

/* Sets up the log, fills in `config` from the command-line flags, and derives the job's token from
 * the secret. With `serves_one_run` it makes a random id for the run, and a random secret unless
 * --secret-file is given. */
static int configure_from_flags(struct host *host, bool serves_one_run,
                                struct service_config *config, struct muster_error *error)
{
    *config = (struct service_config){.listen = host->listen,
                                      .http = host->http,
                                      .lease_ms = DEFAULT_LEASE_MS,
                                      .embedded = host->embedded};
    TRY(configure_log(host, error));
    /* Without a port, --http would take the workers' port. */
    const char *port = host->http ? strrchr(host->http, ':') : NULL;
    if (host->http && (!port || strchr(port, ']')))
        return FAIL(error, MUSTER_E_INVALID,
                    "--http needs a host and a port, as in 127.0.0.1:7118");
    if (host->lease)
        TRY(setting_duration(host->lease, "--lease", MIN_LEASE_MS, &config->lease_ms, error));
    host->lease_ms = config->lease_ms;
    int64_t threads = 0;
    if (host->threads)
        TRY(setting_integer(host->threads, "--threads", 1, MAX_THREADS, &threads, error));
    config->threads = (size_t)threads;
    if (serves_one_run) {
        uint64_t nonce;
        TRY(random_bytes(&nonce, sizeof nonce, error));
        snprintf(host->run_id, sizeof host->run_id, "run-%016" PRIx64, nonce);
        config->run_id = host->run_id;
    }
    TRY(storage_configure(&host->storage, config, error));
    TRY(configure_transports(host, error));
    config->transports = host->transport_policy;
    TRY(rdma_settings_load(&config->rdma, error));
    if (~config->transports.withheld & (transport_bit("verbs") | transport_bit("ucx")))
        TRY(ports_check("/sys", &config->rdma, error));
    if (host->secret_file || !serves_one_run) {
        TRY(secrets_load(host->secret_file, host->secret_path, &config->secrets, error));
        config->secret_file = (struct secret_file){host->secret_path, on_rotation, host};
    } else {
        config->secrets.count = 1;
        TRY(secret_generate(&config->secrets.list[0], error));
    }
    TRY(token_derive(&config->secrets.list[0], job_of(host), host->token, error));
    memcpy(host->newest_token, host->token, sizeof host->token);
    return 0;
}

/* Raises the limit on open files, ignores SIGPIPE and SIGXFSZ, blocks the signals that the
 * aggregator handles, and sets `signals` to a signalfd for those. Saves the old settings, to
 * restore in child processes. Call it before any thread starts, so that they all inherit the
 * mask. */
static int set_up_signals_and_limits(int *signals, struct muster_error *error)
{
    getrlimit(RLIMIT_NOFILE, &original.descriptors);
    rlim_t most = original.descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most}); /* a worker takes up to four */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, &original.on_broken_pipe);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, &original.on_file_too_large);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);

    sigset_t handled;
    sigemptyset(&handled);
    static const int numbers[] = {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&handled, numbers[i]);
    struct sigaction on_hangup;
    sigaction(SIGHUP, NULL, &on_hangup);
    if (on_hangup.sa_handler != SIG_IGN) /* as it is under nohup */
        sigaddset(&handled, SIGHUP);
    sigprocmask(SIG_BLOCK, &handled, &original.blocked);
    *signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    return *signals < 0 ? FAIL_ERRNO(error, "cannot watch for signals") : 0;
}

void host_reset_in_child(void)
{
    setrlimit(RLIMIT_NOFILE, &original.descriptors);
    sigaction(SIGPIPE, &original.on_broken_pipe, NULL);
    sigaction(SIGXFSZ, &original.on_file_too_large, NULL);
    sigprocmask(SIG_SETMASK, &original.blocked, NULL);
}

/* Passes each pending signal to `host->on_signal`. */
static void on_signalfd_readable(evutil_socket_t signals, short what, void *context)
{
    (void)what;
    struct host *host = context;
    struct signalfd_siginfo signal;
    while (read(signals, &signal, sizeof signal) == sizeof signal)
        host->on_signal(host, (int)signal.ssi_signo);
}

/* Starts the service. Since a recovery may be long, a signal to stop meanwhile exits the process,
 * with `exit_status` as an exit_guard takes it. */
static int start_service_or_exit(struct host *host, const struct service_config *config,
                                 int exit_status, struct muster_error *error)
{
    if (host->embedded)
        return service_start(config, &host->service, error);
    sigset_t stopping;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGHUP);
    struct exit_guard guard = {signalfd(-1, &stopping, SFD_CLOEXEC), -1, exit_status};
    if (guard.signals < 0)
        return FAIL_ERRNO(error, "cannot watch for signals");
    int status = exit_guard_start(&guard, error);
    if (status == 0) {
        status = host->storage.has_default_journal
                     ? default_journal_start_service(host, *config, error)
                     : service_start(config, &host->service, error);
        exit_guard_cancel(&guard);
    }
    close(guard.signals);
    return status;
}

int host_start(struct host *host, bool serves_one_run, struct muster_error *error)
{
    struct service_config config;
    int signals;
    TRY(set_up_signals_and_limits(&signals, error));
    TRY(configure_from_flags(host, serves_one_run, &config, error));
    TRY(start_service_or_exit(host, &config, serves_one_run ? -1 : EXIT_SUCCESS, error));
    host->signals = event_new(service_base(host->service), signals, EV_READ | EV_PERSIST,
                              on_signalfd_readable, host);
    if (!host->signals || event_add(host->signals, NULL) != 0)
        return FAIL_MEMORY(error);
    pthread_mutex_lock(&host->address_file_mutex);
    int status = host->address_file ? write_address_file(host, error) : 0;
    pthread_mutex_unlock(&host->address_file_mutex);
    if (status != 0 && host->embedded)
        error_prefix(error, "muster.serve needs a temporary directory, so set TMPDIR to one that "
                            "you can write to: ");
    return status;
}

void host_serve(struct host *host)
{
    event_base_dispatch(service_base(host->service));
}

void host_interrupt(struct host *host)
{
    event_base_loopbreak(service_base(host->service));
}

int host_stop(struct host *host, int exit_status)
{
    pthread_mutex_lock(&host->address_file_mutex);
    if (host->wrote_address_file)
        unlink(host->address_file);
    host->wrote_address_file = false;
    pthread_mutex_unlock(&host->address_file_mutex);
    if (host->signals)
        event_free(host->signals);
    if (!host->service)
        return exit_status;
    service_close(host->service);
    /* A metric, a load or a removal may take hours, and a successor does it again if need be. */
    struct exit_guard guard = {-1, ORDERLY_STOP_MS, exit_status};
    if (exit_guard_start(&guard, NULL) != 0)
        _exit(exit_status);
    service_free(host->service);
    exit_guard_cancel(&guard);
    return exit_status;
}

int host_report_error(const struct muster_error *error)
{
    if (!log_is_json())
        return command_report_error(error);
    log_event(LOG_ERROR, "%s", error->message);
    return command_exit_status(error);
}
