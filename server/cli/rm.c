/* `muster rm`: logs in as a reader, makes one request, and leaves. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/channel.h"
#include "common/random.h"
#include "common/setting.h"
#include "common/text.h"
#include "server/cli/cli.h"

/* Unlinking terabytes takes a while. */
enum {
    PATIENCE_MS = 5 * 60 * 1000
};

struct removal {
    /* From flags. */
    const char *address, *job, *secret_file, *step, *generation, *all, *json;

    struct attach_request request;
    char token[MAX_TOKEN_BYTES + 1];
    struct channel channel;
    struct removed removed;
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static int find_token(struct removal *removal, struct muster_error *error)
{
    const char *token = variable("MUSTER_TOKEN");
    const char *file = variable("MUSTER_TOKEN_FILE");
    if (removal->job)
        return token_from_secret(removal->secret_file, removal->job, removal->token, error);
    if (token)
        return setting_trim(token, "MUSTER_TOKEN", removal->token, sizeof removal->token, error);
    if (file)
        return setting_read_file(file, "MUSTER_TOKEN_FILE", removal->token, sizeof removal->token,
                                 error);
    return FAIL(error, MUSTER_E_INVALID, "say whose datasets: give --job, or set MUSTER_TOKEN");
}

static int describe_request(struct removal *removal, char **operands, struct muster_error *error)
{
    if (removal->all ? operands[0] != NULL : !operands[0] || operands[1])
        return FAIL(error, MUSTER_E_INVALID,
                    "name one dataset, as in `muster rm val`, or give --all");
    struct attach_request *request = &removal->request;
    *request = (struct attach_request){.name = removal->all ? "" : operands[0], .step = -1};
    if (!removal->all)
        TRY(text_check_name(request->name, "a dataset's name", error));
    if (removal->step)
        TRY(setting_integer(removal->step, "--step", 0, INT64_MAX, &request->step, error));
    if (removal->generation)
        TRY(setting_integer(removal->generation, "--generation", 1, INT64_MAX, &request->generation,
                            error));
    return 0;
}

static int queue_messages(struct removal *removal, struct muster_error *error)
{
    struct hello hello = {PROTOCOL_MAGIC, PROTOCOL_VERSION, removal->token, .reader = true,
                          .pid = (uint32_t)getpid()};
    TRY(random_bytes(&hello.session, sizeof hello.session, error));
    struct codec body = channel_begin(&removal->channel, MESSAGE_HELLO, 0);
    hello_codec(&body, &hello);
    channel_end(&removal->channel);
    body = channel_begin(&removal->channel, REQUEST_REMOVE, 1);
    attach_request_codec(&body, &removal->request);
    channel_end(&removal->channel);
    return 0;
}

static int take_answer(struct removal *removal, struct message *message, struct muster_error *error)
{
    if (message->type == MESSAGE_REPLY) {
        removed_codec(&message->body, &removal->removed);
        return message_check(message, error);
    }
    if (message->type == MESSAGE_RETRY)
        return FAIL(error, MUSTER_E_DISCONNECTED, "it is stopping");
    struct failure failure;
    failure_codec(&message->body, &failure);
    TRY(message_check(message, error));
    return FAIL(error, failure.code, "%s", failure.message);
}

static int await_answer(struct removal *removal, struct muster_error *error)
{
    struct channel *channel = &removal->channel;
    for (int64_t deadline = clock_ms() + PATIENCE_MS; clock_ms() < deadline;) {
        TRY(channel_flush(channel, error));
        struct message message;
        TRY(channel_receive(channel, &message, error));
        if (message.type && message.type != MESSAGE_WELCOME)
            return take_answer(removal, &message, error);
        short events = channel_backlog(channel) ? POLLIN | POLLOUT : POLLIN;
        if (!message.type)
            poll(&(struct pollfd){channel->socket, events}, 1, 1000);
    }
    return FAIL(error, MUSTER_E_TIMEOUT, "it did not answer within %g s", seconds_of(PATIENCE_MS));
}

static int ask_at(struct removal *removal, struct sockets *sockets, uint32_t route,
                  struct muster_error *error)
{
    int socket;
    TRY(sockets->network.connect(&sockets->network, route, &socket, error));
    channel_open(&removal->channel, &sockets->network, socket, MAX_LOGIN_BYTES);
    int status = queue_messages(removal, error);
    if (status == 0)
        status = await_answer(removal, error);
    channel_post(&removal->channel, MESSAGE_GOODBYE, 0, NULL, 0);
    channel_flush(&removal->channel, NULL);
    channel_close(&removal->channel);
    return status;
}

static int ask(struct removal *removal, struct muster_error *error)
{
    const char *address = removal->address ? removal->address : variable("MUSTER_ADDRESS");
    address = address ? address : "127.0.0.1:" DEFAULT_PORT;
    struct sockets sockets;
    TRY(sockets_init(&sockets, address, removal->address ? "--address" : "MUSTER_ADDRESS", error));
    for (uint32_t route = 0; route < sockets.address_count; route++) {
        int status = ask_at(removal, &sockets, route, error);
        if (status != MUSTER_E_DISCONNECTED && status != MUSTER_E_SYSTEM)
            return status;
    }
    error_prefix(error, "cannot reach an aggregator at %s: ", address);
    return MUSTER_E_DISCONNECTED;
}

static int report(const struct removal *removal, struct muster_error *error)
{
    const struct removed *removed = &removal->removed;
    if (removal->json)
        printf("{\"removed\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"spared\": %" PRIu64 "}\n",
               removed->datasets, removed->bytes, removed->spared);
    else
        printf("removed %" PRIu64 " dataset%s, with %.1f MiB of rows\n", removed->datasets,
               plural(removed->datasets), (double)removed->bytes / MIB);
    if (removed->spared)
        return FAIL(error, MUSTER_E_INCOMPLETE,
                    "spared %" PRIu64
                    " that ranks may yet add to, or whose metrics are still being "
                    "computed; try again later",
                    removed->spared);
    return 0;
}

int command_rm(char **argv)
{
    static const struct usage usage = {
        "rm [FLAGS] NAME | --all",
        "Removes a job's datasets of that name, rows and results alike, for good. It spares those\n"
        "that are not yet sealed or failed.",
        false,
    };
    struct removal removal = {0};
    const struct flag flags[] = {
        {"--step", "N", "only that step (every one)", &removal.step},
        {"--generation", "N", "only that generation (every one)", &removal.generation},
        {"--all", NULL, "whatever their names", &removal.all},
        {"--address", "HOST:PORT", "the aggregator (MUSTER_ADDRESS, or this host's)",
         &removal.address},
        {"--job", "NAME", "the job (the one that MUSTER_TOKEN is for)", &removal.job},
        {"--secret-file", "FILE", "for --job: the aggregator's secret (~/.config/muster/secret)",
         &removal.secret_file},
        {"--json", NULL, "print the counts as JSON", &removal.json},
    };
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0 ||
        describe_request(&removal, argv, &error) != 0 || find_token(&removal, &error) != 0 ||
        ask(&removal, &error) != 0 || report(&removal, &error) != 0)
        return cli_report(&error);
    return EXIT_SUCCESS;
}
