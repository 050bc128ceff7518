#include "tests/simulation/process.h"

#include <stdlib.h>

#include "tests/simulation/server.h"

struct process processes[MAX_PROCESSES];
int process_count;

static void on_refused(struct client *client, const struct failure *failure)
{
    CONTAINER_OF(client, struct process, client)->refusal = failure->code;
}

struct process *process_start(struct hello hello)
{
    static const char *const candidates[][3] = {
        {"tcp"}, {"window"}, {"absent", "tcp"}, {"window", "tcp"}};
    REQUIRE(process_count < MAX_PROCESSES, "there are too many processes");
    struct process *process = &processes[process_count];
    *process = (struct process){
        .number = process_count++,
        .ring = {.bytes = malloc(MIN_RING_BYTES), .size = MIN_RING_BYTES},
        .client = {.network = &simulated_network,
                   .address = "the simulator",
                   .hello = hello,
                   .on_refused = on_refused,
                   .uplink = {&process->ring,
                              {candidates[roll(COUNT_OF(candidates))], find_transport}}},
        .due = world.now,
    };
    REQUIRE(process->ring.bytes, "out of memory");
    process->client.token = *server_token();
    world_random_bytes(&process->client.hello.session, sizeof(struct nonce), NULL);
    client_start(&process->client, PATIENT_MS, world.now);
    return process;
}

bool process_is_running(const struct process *process)
{
    return !process->killed && process->client.state != CLIENT_ENDED;
}

bool process_step(struct process *process)
{
    struct client *client = &process->client;
    if (!process_is_running(process) ||
        (process->due > world.now &&
         !network_is_ready(&client->channel, channel_events(&client->channel),
                           client->uplink.link)))
        return false;
    network_set_caller(process->number);
    process->due = client_step(client, world.now);
    REQUIRE(client->state != CLIENT_ENDED || process->leaving || process->may_be_refused,
            "process %d: %s", process->number, client->error.message);
    return true;
}

void process_kill(struct process *process, enum fault fault)
{
    world_trace("process %d is killed", process->number);
    world_count("killed processes");
    process->killed = true;
    network_break_all(process->number, fault);
}

void process_leave(struct process *process)
{
    world_trace("process %d leaves", process->number);
    process->leaving = true;
    client_leave(&process->client, world.now);
    process->due = world.now;
}

struct request *process_new_request(struct process *process, uint32_t type)
{
    struct request *request = request_new(type, process->ring.head);
    REQUIRE(request, "out of memory");
    return request;
}

struct request *process_new_handle_request(struct process *process, uint32_t type,
                                           struct handle_request body)
{
    struct request *request = process_new_request(process, type);
    struct codec codec = codec_writer(&request->body);
    handle_request_codec(&codec, &body);
    return request;
}

void process_submit(struct process *process, struct request *request)
{
    client_submit(&process->client, request);
    process->due = world.now;
}

void processes_free(void)
{
    for (; process_count > 0; process_count--) {
        struct process *process = &processes[process_count - 1];
        if (process->client.logins > 1 || process->client.uplink.links > 1)
            world_count("processes that reconnected");
        client_free(&process->client);
        free(process->ring.bytes);
    }
}
