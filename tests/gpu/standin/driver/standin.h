/* A strict stand-in for libcuda.so.1, for machines that have no GPU.
 *
 * It has two GPUs. Their pointers fault on the CPU. Each stream runs its work late, on a thread of
 * its own, and an event completes only after that work. It refuses what the driver refuses: a call
 * with no context, an event from another context, a misaligned export, a bad pitch. A call that
 * would spoil a graph capture does so. Loaded ahead of libibverbs, it also lets a real RDMA device
 * read its memory, as GPUDirect would. */
#ifndef TESTS_CUDA_STANDIN_H
#define TESTS_CUDA_STANDIN_H

#include <cuda.h>
#include <stdbool.h>

enum { STANDIN_GPUS = 2 };

enum nic_support {
    NIC_READS,   /* the memory is registered, and read truly */
    NIC_REFUSES, /* the registration goes to the real device, which has no GPUDirect */
    NIC_GARBLES, /* it succeeds, but other bytes are read */
    NIC_FAULTS,  /* it succeeds, but a read breaks the queue pair */
};

/* A test sets the first group before it pushes, and reads the second. */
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

/* A context that is not the GPU's primary one, as cuCtxCreate makes. It has its own default stream.
 */
CUcontext standin_second_context(int ordinal);

/* A kernel that runs until it is released. NULL is the current context's default stream. */
void standin_hold(CUstream stream);
void standin_release(CUstream stream);

/* A kernel that makes an illegal access, which spoils its context for good. */
void standin_crash(CUstream stream);

/* While it is set, queries of events block, as they do when another thread is inside the driver. */
void standin_jam(bool jammed);

#endif
