/* A choice of RDMA ports by name, in the syntax of NCCL_IB_HCA: "mlx5,mlx4_0:2" takes the NICs
 * whose names begin so, or one port of them. "=" before the list asks for whole names, and "^",
 * which comes first, takes the ports that the list does not name. */
#ifndef COMMON_TRANSPORT_NIC_FILTER_H
#define COMMON_TRANSPORT_NIC_FILTER_H

#include <stdbool.h>

#include "common/base/error.h"

enum { NIC_NAME_BYTES = 64, MAX_FILTER_ENTRIES = 64, ANY_PORT = -1 };

struct nic_filter_entry {
    char name[NIC_NAME_BYTES];
    int port; /* or ANY_PORT */
};

/* All zeros takes every port. */
struct nic_filter {
    bool excludes;
    bool whole_names;
    size_t count;
    struct nic_filter_entry entries[MAX_FILTER_ENTRIES];
};

/* Parses `text`, which it overwrites. Even when it fails, `out` has what NCCL would make of the
 * text. `source` names the setting in errors. */
int nic_filter_parse(char *text, const char *source, struct nic_filter *out,
                     struct muster_error *error);

/* Whether the filter's entry number `index` names that port. */
bool nic_filter_entry_names(const struct nic_filter *filter, size_t index, const char *nic,
                            int port);

bool nic_filter_allows(const struct nic_filter *filter, const char *nic, int port);

#endif
