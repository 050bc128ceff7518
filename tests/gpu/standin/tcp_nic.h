/* A stand-in for NICs with GPUDirect, for tests that need no RDMA device. A program that is linked
 * with it sends over tcp, by links that can read the stand-in's GPU memory as the test says. */
#ifndef TESTS_GPU_STANDIN_TCP_NIC_H
#define TESTS_GPU_STANDIN_TCP_NIC_H

#include "tests/gpu/standin/driver/standin.h"

/* What a link leaves by. */
struct tcp_nic {
    const char *name;                       /* NULL for plain tcp */
    enum nic_support support[STANDIN_GPUS]; /* for the worker's first GPU, and its second */
    bool is_cut;                            /* its links begin as after tcp_nic_cut */
};

/* Has later links leave by this NIC. Until the first call they are plain tcp. */
void tcp_nic_choose(const struct tcp_nic *next);

/* Has the present link lose all that it is given from now on, as a cut cable does. */
void tcp_nic_cut(void);

/* How many bytes links have lost so. */
size_t tcp_nic_lost_bytes(void);

/* Breaks the present link, and waits for the next, which leaves by this NIC. */
void tcp_nic_fail_over(const struct tcp_nic *next);

#endif
