#include "worker/cli/doctor/pair_trial.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/resolver.h"
#include "common/token/given.h"
#include "worker/core/client.h"

/* The client has its own, better-worded deadlines; this only backs them up. */
enum { GRACE_MS = 15000 };

/* One login, which the calling thread drives. */
struct trial {
    struct resolver resolver;
    struct ring ring;
    struct client client;
    struct request *request; /* that is awaited, or NULL */
    char address[ADDRESS_TEXT_BYTES];
    char launch[32];
    char host[MAX_NAME_BYTES + 1];
};

/* A trial pushes nothing, so it has no push to be refused. */
static void ignore_refusal(struct client *client, const struct failure *failure)
{
    (void)client, (void)failure;
}

/* Readies a zeroed trial's client to log in as a reader. */
static int prepare_trial(struct trial *trial, const struct trial_target *target,
                         struct muster_error *error)
{
    static const char *const only_verbs[] = {"verbs", NULL};
    struct client *client = &trial->client;
    client->network = &trial->resolver.network;
    client->address = trial->address;
    client->on_refused = ignore_refusal;
    client->uplink.ring = &trial->ring;
    client->uplink.choice =
        (struct link_choice){only_verbs, transport_find, .rails.settings = target->settings};
    gethostname(trial->host, sizeof trial->host - 1);
    client->hello = (struct hello){.reader = true, .host = trial->host, .pid = (uint32_t)getpid()};
    TRY(random_bytes(&client->hello.session, sizeof client->hello.session, error));
    client->hello.process = client->hello.session;

    const char *source = "the aggregator's address";
    TRY(address_clean(target->address, source, trial->address, sizeof trial->address, error));
    TRY(resolver_init(&trial->resolver, trial->address, source, error));
    char token[MAX_TOKEN_BYTES + 1];
    int status = token_load(NULL, token, error);
    if (status == 0)
        status = token_parse(token, &client->token, error);
    explicit_bzero(token, sizeof token);
    return status;
}

/* Whether the trial has its answer or, if it asked for none, its link. */
static bool is_done(const struct trial *trial)
{
    return trial->request ? trial->request->done : client_is_ready(&trial->client);
}

/* Steps the client until the trial is done, or the client has ended, as it must by `deadline`. */
static int drive(struct trial *trial, int64_t deadline, struct muster_error *error)
{
    struct client *client = &trial->client;
    for (int64_t now = clock_ms(); now < deadline; now = clock_ms()) {
        int64_t due = client_step(client, now);
        if (client->state == CLIENT_ENDED)
            return error_copy(error, &client->error);
        if (client->state == CLIENT_LOGGED_IN && is_done(trial))
            return 0;
        const struct link *link = client->uplink.link;
        struct pollfd watched[] = {
            {channel_descriptor(&client->channel), channel_events(&client->channel)},
            link ? (struct pollfd){link->fd, link->events} : (struct pollfd){-1},
        };
        int64_t wait_ms = MIN(due, deadline) - now;
        poll(watched, COUNT_OF(watched), (int)MIN(MAX(wait_ms, 0), GRACE_MS));
    }
    return FAIL(error, MUSTER_E_TIMEOUT, "the aggregator did not answer");
}

/* Logs in, waits until the trial is done, and says goodbye. */
static int run_trial(struct trial *trial, const struct trial_target *target,
                     struct muster_error *error)
{
    client_start(&trial->client, target->connect_timeout_ms, clock_ms());
    if (trial->request)
        client_submit(&trial->client, trial->request);
    int status = drive(trial, clock_ms() + target->connect_timeout_ms + GRACE_MS, error);
    client_leave(&trial->client, clock_ms());
    (void)drive(trial, clock_ms() + GRACE_MS, NULL);
    return status;
}

static void free_trial(struct trial *trial)
{
    client_free(&trial->client);
    resolver_free(&trial->resolver);
    request_free(trial->request);
    free(trial->ring.bytes);
    free(trial);
}

static int list_ports(struct trial *trial, const struct trial_target *target,
                      struct aggregator_ports *out, struct muster_error *error)
{
    TRY(prepare_trial(trial, target, error));
    trial->request = request_new(REQUEST_PORTS, 0);
    if (!trial->request)
        return FAIL_MEMORY(error);
    TRY(run_trial(trial, target, error));
    TRY(error_copy(error, &trial->request->error));
    struct buffer *reply = &trial->request->reply;
    struct message message = {MESSAGE_REPLY, .body = codec_reader(reply->data, reply->size)};
    port_list_codec(&message.body, &out->list);
    TRY(message_check(&message, error));
    out->reply = *reply;
    *reply = (struct buffer){0};
    return 0;
}

int pair_trial_list_ports(const struct trial_target *target, struct aggregator_ports *out,
                          struct muster_error *error)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return FAIL_MEMORY(error);
    int status = list_ports(trial, target, out, error);
    free_trial(trial);
    return status;
}

static int link_pair(struct trial *trial, const struct trial_target *target,
                     const struct rdma_port *own, const struct listed_port *peer,
                     struct muster_error *error)
{
    if (own->uses_rdma_cm || peer->uses_rdma_cm)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "rdma_cm chooses its own ports");
    TRY(prepare_trial(trial, target, error));
    trial->ring.size = MIN_RING_BYTES;
    trial->ring.bytes = aligned_alloc((size_t)sysconf(_SC_PAGESIZE), trial->ring.size);
    if (!trial->ring.bytes)
        return FAIL_MEMORY(error);

    struct hello *hello = &trial->client.hello;
    uint64_t number;
    memcpy(&number, &hello->session, sizeof number);
    snprintf(trial->launch, sizeof trial->launch, "doctor-%016" PRIx64, number);
    hello->reader = false;
    hello->world_size = 1;
    hello->launch_kind = LAUNCH_IDENTIFIED;
    hello->launch = trial->launch;

    struct link_choice *choice = &trial->client.uplink.choice;
    struct pair_name *only = &choice->rails.only;
    *only = (struct pair_name){{.number = own->number}, {.number = peer->number}};
    snprintf(only->own.nic, sizeof only->own.nic, "%s", own->nic);
    text_escape_to_fit(only->peer.nic, sizeof only->peer.nic, peer->nic);
    int status = run_trial(trial, target, error);
    return choice->has_given_up ? error_copy(error, &choice->candidates[0].reason) : status;
}

int pair_trial_run(const struct trial_target *target, const struct rdma_port *own,
                   const struct listed_port *peer, struct muster_error *error)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return FAIL_MEMORY(error);
    int status = link_pair(trial, target, own, peer, error);
    free_trial(trial);
    return status;
}
