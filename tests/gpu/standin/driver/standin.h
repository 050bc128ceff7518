/* A strict stand-in for libcuda.so.1, for machines that have no GPU.
 *
 * It has two GPUs. Their pointers fault on the CPU. Each stream runs its work after a delay, on a
 * thread of its own, and an event completes only after that work. It refuses what the driver
 * refuses: a call with no context, an event from another context, a misaligned export, a bad pitch.
 * A call that would invalidate a graph capture does so. Loaded ahead of libibverbs, the stand-in
 * also lets a real RDMA device read its memory, as GPUDirect would. */
#ifndef TESTS_CUDA_STANDIN_H
#define TESTS_CUDA_STANDIN_H

#include <cuda.h>
#include <stdbool.h>

enum { STANDIN_GPUS = 2 };

/* What happens when GPU memory is registered with a NIC. */
enum nic_support {
    NIC_READS,    /* the registration succeeds, and the NIC reads the right bytes */
    NIC_REFUSES,  /* the registration goes to the real device, which has no GPUDirect */
    NIC_CORRUPTS, /* the registration succeeds, but the NIC reads other bytes */
    NIC_FAULTS,   /* the registration succeeds, but a read breaks the queue pair */
};

/* Settings, which a test makes before it pushes, and then counters, which a test reads. */
extern struct standin {
    enum nic_support dmabuf;
    enum nic_support peermem;
    bool cannot_export;
    bool cannot_pin;
    size_t bar1_size;               /* the largest registration, or 0 for any */
    size_t largest_allocation;      /* or 0 for any */
    _Atomic int copies_until_error; /* the nth asynchronous copy from now is refused */

    _Atomic size_t bytes_to_host;
    _Atomic size_t copies;
    _Atomic size_t acquisitions; /* of memory, events, streams, pins and contexts, ever */
    _Atomic size_t releases;
    _Atomic size_t waits; /* calls that waited for a stream */
    _Atomic size_t registrations;
} standin;

/* A context other than the GPU's primary one, as from cuCtxCreate, with its own default stream. */
CUcontext standin_second_context(int ordinal);

/* Launches a kernel that runs until standin_release. NULL is the default stream. */
void standin_hold(CUstream stream);
void standin_release(CUstream stream);

/* Launches a kernel that makes an illegal access. Every later call in its context fails. */
void standin_crash(CUstream stream);

/* Makes queries of events and streams block, as when another thread is inside the driver. */
void standin_block_queries(bool blocked);

#endif
