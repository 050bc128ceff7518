/* The name of the file by which an aggregator owns a data directory. It says which process that is,
 * so the file needs no contents, and no room on a full disk. */
#ifndef SERVER_RUNTIME_OWNER_NAME_H
#define SERVER_RUNTIME_OWNER_NAME_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct owner_name {
    uint64_t mount;         /* a hash of the host's boot and the directory's device; 0 if unknown */
    uint64_t pid_namespace; /* 0 if unknown */
    uint64_t pid;
    uint64_t started_at; /* see struct process_stat */
    uint64_t has_lock;   /* 1 if it holds a flock that shuts out the other processes of its host */
    uint64_t beat_ms;    /* the time between its heartbeats */
    uint64_t nonce;
};

/* Describes this process as the owner of the open `directory`, but for the last three members. */
struct owner_name owner_name_of_self(int directory);

/* Writes the name of the owner's file to `out`, and returns that. */
const char *owner_name_format(const struct owner_name *owner, char out[static NAME_MAX]);

/* Returns false unless `text` is exactly a name that owner_name_format gives. */
bool owner_name_parse(const char *text, struct owner_name *out);

/* Whether both are known to use the directory through one mount of one running kernel. */
bool owners_share_host(const struct owner_name *one, const struct owner_name *other);

/* Whether this process, `self`, can tell at once that `owner` has ended. */
bool owner_has_ended(const struct owner_name *owner, const struct owner_name *self);

#endif
