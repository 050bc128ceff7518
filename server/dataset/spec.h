/* What is fixed when a generation of a dataset is first opened. It never changes, so it needs no
 * lock. */
#ifndef SERVER_DATASET_SPEC_H
#define SERVER_DATASET_SPEC_H

#include "common/wire/protocol.h"

struct dataset_spec {
    _Atomic size_t references; /* from its dataset, and from results, which may outlive that */
    char name[MAX_NAME_BYTES + 1];
    int64_t step;
    int64_t generation;
    struct key_spec key;
    char mask[MAX_NAME_BYTES + 1]; /* "" for none */
    uint32_t world_size;
    uint32_t ranks; /* how many of the world's ranks are to open it */
    uint32_t on_conflict;
    bool resumed;
    bool from_format_1; /* as in struct open_request */
    uint32_t leader;    /* the first rank to open it */
    int64_t opened_at;
    int64_t join_timeout_ms;
    char title[]; /* how messages name the dataset */
};

/* Makes the unchanging description of a new dataset, with one reference, from the `options` of
 * `leader`, the first rank to open it. `generation` numbers the datasets of one name and step.
 * Returns NULL if there is no memory. */
struct dataset_spec *dataset_spec_new(const struct open_request *options, uint32_t world_size,
                                      int64_t generation, uint32_t leader, int64_t now);
struct dataset_spec *dataset_spec_reference(struct dataset_spec *spec);

/* Drops a reference, and frees the spec with the last. Accepts NULL. */
void dataset_spec_unreference(struct dataset_spec *spec);

/* Whether the dataset has the name, step and generation that the request asks for. An empty name, a
 * step of -1 and a generation of 0 in the request match any. */
bool dataset_spec_matches(const struct dataset_spec *spec, const struct attach_request *request);

/* Whether `key` names the same columns as the dataset's key. */
bool dataset_spec_has_key(const struct dataset_spec *spec, const struct key_spec *key);

/* Whether `mask`, the name of the column that marks the rows to keep, or NULL or "" for none, is
 * the same as the dataset's. None also matches a dataset from journal format 1, which had no such
 * option. */
bool dataset_spec_has_mask(const struct dataset_spec *spec, const char *mask);

#endif
