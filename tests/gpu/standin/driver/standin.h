/* A strict stand-in for libcuda.so.1, for machines that have no GPU.
 *
 * It has two GPUs. Their pointers fault on the CPU. Each stream runs its work after a delay, on a
 * thread of its own, and an event completes only after that work. It refuses what the driver
 * refuses: a call with no context, an event from another context, a misaligned export, a bad pitch.
 * A call that would invalidate a graph capture does so. Freeing or unpinning memory waits for every
 * stream of the context, and until then no thread can launch work on any GPU. Loaded ahead of
 * libibverbs, the stand-in also lets a real RDMA device read its memory, as GPUDirect would. */
#ifndef TESTS_CUDA_STANDIN_H
#define TESTS_CUDA_STANDIN_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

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
    int version; /* of CUDA: at first 11070, the oldest that libworker supports */
    /* The GPUs are linked to the CPU by NVLink-C2C as well as PCIe, as Grace's are. */
    bool has_c2c;
    bool cannot_map_by_pcie;
    enum nic_support dmabuf;
    enum nic_support peermem;
    bool cannot_export;
    bool cannot_pin;
    /* cuStreamIsCapturing answers for a created stream with no context current. CUDA's
     * documents leave that open. */
    bool checks_need_no_context;
    /* A copy is refused unless its stream's context is current, as may be so for memory that only
     * its own GPU has mapped. */
    bool copies_need_own_context;
    size_t bar1_size;               /* the largest registration, or 0 for any */
    size_t largest_allocation;      /* or 0 for any */
    _Atomic int copies_until_error; /* the nth asynchronous copy from now is refused */
    /* A GPU runs the work of all its streams in the order given, as under
     * CUDA_DEVICE_MAX_CONNECTIONS=1. */
    _Atomic bool one_hardware_queue;
    /* If not 0, the driver is torn down at exit, which takes this long. That follows the exit
     * handlers that were registered after the first cuInit. Another thread that is in a call then,
     * or makes one, kills the process with SIGSEGV. */
    _Atomic int teardown_ms;

    _Atomic size_t bytes_to_host;
    _Atomic size_t copies;
    _Atomic size_t acquisitions; /* of memory, events, streams, pins and contexts, ever */
    _Atomic size_t releases;
    _Atomic size_t waits; /* calls that waited for a stream */
    _Atomic size_t registrations;
    _Atomic size_t pcie_requests;  /* for dma-bufs that are mapped through PCIe, and not C2C */
    _Atomic size_t foreign_copies; /* from the memory of another GPU than the current one */
    _Atomic size_t frees_waiting;  /* calls that free or unpin memory, and wait for a stream now */
} standin;

/* How many calls this thread has made to the driver. */
size_t standin_calls(void);

/* Where the CPU can reach these device bytes, or NULL if no single allocation has them all. */
uint8_t *standin_backing(CUdeviceptr address, size_t size);

/* A context other than the GPU's primary one, as from cuCtxCreate, with its own default stream. */
CUcontext standin_second_context(int ordinal);

/* A green context on the GPU, as from cuCtxFromGreenCtx. It needs a `version` of 12040. */
CUcontext standin_green_context(int ordinal);

/* Destroys an idle stream, and gives its handle to a new one in the current context. */
void standin_reuse_handle(CUstream stream);

/* Launches a kernel that runs until standin_release. NULL is the default stream. */
void standin_hold(CUstream stream);
void standin_release(CUstream stream);

/* Launches a kernel that makes an illegal access. Every later call in its context fails. */
void standin_crash(CUstream stream);

/* Makes queries of events and streams block, as when another thread is inside the driver. */
void standin_block_queries(bool blocked);

#endif
