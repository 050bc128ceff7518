/* What a build without CUDA's headers tells its user. */
#ifndef COMMON_CUDA_ABSENT_H
#define COMMON_CUDA_ABSENT_H

#define CUDA_ABSENT_CAUSE "this build cannot push from a GPU, because cuda.h was not found"
#define CUDA_ABSENT_CURE                                                                           \
    "set CUDA_HOME to CUDA's headers (conda: cuda-cudart-dev; apt: nvidia-cuda-dev; dnf: "         \
    "NVIDIA's cuda-cudart-devel), and build again; `pip install` fetches them, unless it is "      \
    "given --no-build-isolation"

#endif
