if(MUSTER_CUDA_HEADERS)
  set(sources copy.c enqueue.c gpu.c gpu_ring.c host_copy.c lifetime.c notes.c path.c poller.c
    proof.c release.c staging.c streams.c)
else()
  set(sources absent.c)
endif()
muster_layer(USES worker/sync common/cuda SOURCES ${sources})
