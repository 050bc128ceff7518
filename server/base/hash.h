/* Hashes of keys that come from peers, under a secret seed. */
#ifndef SERVER_BASE_HASH_H
#define SERVER_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Sets the secret seed of every hash table. Call it before any table is made. */
void hash_set_seed(uint64_t seed);

/* Returns the hash of a hash table's key, under the process's secret seed. */
unsigned hash_bytes(const void *bytes, size_t size);

/* 128 bits that stand for a longer key. */
struct hash_digest {
    uint64_t low, high;
};

/* Returns a 128-bit hash of `bytes` under the process's secret seed. `scope` is hashed in too, so
 * that equal bytes with different scopes get different hashes. */
struct hash_digest hash_digest(const void *bytes, size_t size, uint64_t scope);

#endif
