/* The parts of DLPack 1.3 that a consumer needs, declared from its specification:
 * https://dmlc.github.io/dlpack/latest/c_api.html */
#ifndef NATIVE_DLPACK_H
#define NATIVE_DLPACK_H

#include <stdint.h>

enum { DLPACK_MAJOR = 1 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };

struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL means row-major */
    uint64_t byte_offset;
};

/* In a capsule named "dltensor_versioned". One named "dltensor" begins with the tensor itself. */
struct dl_versioned_tensor {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct dl_versioned_tensor *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

/* In a capsule named "dlpack_exchange_api", at a type's __dlpack_c_exchange_api__. */
struct dl_exchange_api {
    uint32_t major;
    uint32_t minor;
    const struct dl_exchange_api *older;
    void (*unused[3])(void);
    int (*borrow_tensor)(void *object, struct dl_tensor *out); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **out);
};

#endif
