#include "server/launch/keys.h"

#include <stdlib.h>

struct launch_key {
    struct hash_link in_table; /* it is out of the table once a newer launch has the same key */
    struct hash_digest digest;
    struct launch *launch;
    struct launch_key *next; /* of the same launch */
    uint64_t order;          /* in which the job's keys were added */
};

enum key_type { NAME, IDENTITY, PROCESS_OF_IDENTITY, PROCESS_OF_LAUNCH, KEY_TYPES };

/* Hashes a key for the table by which a job finds its launches. `type` says what `bytes` are, such
 * as a name or a process's id, and `scope` is a world size or launch number that is part of the
 * key, or 0. */
static struct hash_digest digest_key(enum key_type type, uint64_t scope, const void *bytes,
                                     size_t size)
{
    return hash_digest(bytes, size, scope * KEY_TYPES + type);
}

/* The hash under which a launch is found by its id string, `identity`. The world size is part of
 * it, except for a name that the user gave, which stands for one launch whatever its size. */
static struct hash_digest digest_identity(enum launch_kind kind, const char *identity,
                                          uint32_t world_size)
{
    return kind == LAUNCH_NAMED ? digest_key(NAME, 0, identity, strlen(identity))
                                : digest_key(IDENTITY, world_size, identity, strlen(identity));
}

/* The hash under which the launch that a process has been part of is found, given the process's id,
 * and the launch's world size and id string, which is "" if it has none. */
static struct hash_digest digest_process_of_identity(const char *identity, uint32_t world_size,
                                                     const struct nonce *process)
{
    struct {
        struct hash_digest identity;
        struct nonce process;
    } both = {digest_identity(LAUNCH_IDENTIFIED, identity, world_size), *process};
    return digest_key(PROCESS_OF_IDENTITY, 0, &both, sizeof both);
}

/* The hash under which it is recorded that the process with that id has been part of the launch. */
static struct hash_digest digest_process(const struct launch *launch, const struct nonce *process)
{
    return launch->kind == LAUNCH_NAMED
               ? digest_key(PROCESS_OF_LAUNCH, (uint64_t)launch->number, process, sizeof *process)
               : digest_process_of_identity(launch->identity, launch->world_size, process);
}

/* The entry for that digest in the hash table by which a job finds its launches, or NULL. */
static struct launch_key *find_key(const struct launches *launches, struct hash_digest digest)
{
    return hash_table_find(&launches->keys, &digest, sizeof digest);
}

/* Maps the digest to the launch in the hash table by which a job finds its launches, replacing any
 * older launch. Does nothing if it maps to this launch or a newer one already. */
static int add_key(struct launch *launch, struct hash_digest digest, struct muster_error *error)
{
    struct launches *launches = launch->launches;
    struct launch_key *known = find_key(launches, digest);
    if (known && known->launch->number >= launch->number)
        return 0;
    struct launch_key *key = malloc(sizeof *key);
    if (!key)
        return FAIL_MEMORY(error);
    *key = (struct launch_key){
        .digest = digest, .launch = launch, .next = launch->keys, .order = ++launches->key_count};
    launch->keys = key;
    if (known)
        hash_table_remove(&launches->keys, &known->in_table);
    hash_table_add(&launches->keys, &key->in_table, key, &key->digest, sizeof key->digest);
    return 0;
}

int launch_add_identity_key(struct launch *launch, struct muster_error *error)
{
    if (launch->kind == LAUNCH_UNIDENTIFIED)
        return 0;
    struct hash_digest digest = digest_identity(launch->kind, launch->identity, launch->world_size);
    const struct launch_key *known = find_key(launch->launches, digest);
    if (known)
        launch->shares_identity = known->launch->shares_identity = true;
    return add_key(launch, digest, error);
}

int launch_add_process_key(struct launch *launch, const struct nonce *process,
                           struct muster_error *error)
{
    return add_key(launch, digest_process(launch, process), error);
}

struct launch *launches_find_by_identity(const struct launches *launches, const struct hello *hello)
{
    const struct launch_key *key =
        find_key(launches, digest_identity(hello->launch_kind, hello->launch, hello->world_size));
    return key ? key->launch : NULL;
}

struct launch *launches_find_by_process(const struct launches *launches, const struct hello *hello)
{
    const struct launch_key *key = find_key(
        launches, digest_process_of_identity(hello->launch, hello->world_size, &hello->process));
    return key ? key->launch : NULL;
}

bool launch_process_is_older(const struct launch *launch, const struct nonce *process,
                             const struct nonce *other)
{
    const struct launch_key *key = find_key(launch->launches, digest_process(launch, process));
    const struct launch_key *others = find_key(launch->launches, digest_process(launch, other));
    return key && others && key->order < others->order;
}

void launch_free_keys(struct launch *launch)
{
    struct launches *launches = launch->launches;
    while (launch->keys) {
        struct launch_key *key = launch->keys;
        launch->keys = key->next;
        if (find_key(launches, key->digest) == key)
            hash_table_remove(&launches->keys, &key->in_table);
        free(key);
    }
}
