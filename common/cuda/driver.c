#include "common/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

struct driver driver;
static struct muster_error load_error;

int driver_check(CUresult result, const char *what, struct muster_error *error)
{
    if (result == CUDA_SUCCESS)
        return 0;
    const char *name = NULL;
    const char *text = NULL;
    driver.GetErrorName(result, &name);
    driver.GetErrorString(result, &text);
    if (!name || !text)
        return FAIL(error, MUSTER_E_SYSTEM, "%s failed with CUDA error %d", what, (int)result);
    return FAIL(error, MUSTER_E_SYSTEM, "%s failed with %s (%s)", what, name, text);
}

/* Reports that the installed driver is too old to have the function `name`. */
static int fail_missing_function(const char *name, struct muster_error *error)
{
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "the NVIDIA driver has no %s; install one for CUDA 11.7 or later", name);
}

/* The address of that version of a function, or NULL if the driver lacks it. */
static void *find_function(PFN_cuGetProcAddress_v11030 find, const char *name, int version)
{
    void *function = NULL;
    CUresult result = find(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    return result == CUDA_SUCCESS ? function : NULL;
}

/* Looks up every CUDA function that Muster calls in the opened libcuda, and stores the addresses in
 * the global `driver`. Fails if one is missing. */
static int find_functions(void *library, struct muster_error *error)
{
    static const struct {
        const char *name;
        int version;
        void *slot;
    } functions[] = {
#define DRIVER_ENTRY(name, version) {"cu" #name, version, &driver.name},
        DRIVER_FUNCTIONS(DRIVER_ENTRY)
#undef DRIVER_ENTRY
    };
    /* Under this name it has four parameters in every driver. */
    PFN_cuGetProcAddress_v11030 find;
    *(void **)&find = dlsym(library, "cuGetProcAddress");
    if (!find)
        return fail_missing_function("cuGetProcAddress", error);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void **slot = functions[i].slot;
        *slot = find_function(find, functions[i].name, functions[i].version);
        if (!*slot)
            return fail_missing_function(functions[i].name, error);
    }
    *(void **)&driver.StreamGetGreenCtx = find_function(find, "cuStreamGetGreenCtx", 12040);
    *(void **)&driver.CtxFromGreenCtx = find_function(find, "cuCtxFromGreenCtx", 12040);
    return 0;
}

/* Opens libcuda, finds its functions, and initialises CUDA. */
static int open_driver(struct muster_error *error)
{
    /* Without its version the name may be missing, or be the toolkit's stub. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "there is no NVIDIA driver (%s); install one, or give the container its GPUs",
                    dlerror());
    TRY(find_functions(library, error));
    TRY(DRIVER_CALL(error, Init, 0));
    return DRIVER_CALL(error, DriverGetVersion, &driver.version);
}

/* Opens the CUDA driver, as a pthread_once routine, and keeps any failure for later callers. */
static void load_once(void)
{
    if (open_driver(&load_error) != 0)
        load_error.code = MUSTER_E_UNSUPPORTED;
}

int driver_load(struct muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return error_copy(error, &load_error);
}
