/* One address, one dataset, and every transport at once, with columns from the stand-in's GPU. */
#include <stdlib.h>

#include "tests/gpu/standin/tensors.h"

enum { ROUNDS = 20, WORDS = 5000 };

SERVED_WITH(mixture, one_dataset_takes_gpu_columns_over_every_transport_at_once, "--transports",
            EVERY_TRANSPORT)
{
    const char *const transports[] = {"local", "ucx", "tcp", "verbs"};
    /* That variable is set where there is an RDMA device. */
    int ranks = (int)COUNT_OF(transports) - !getenv("MUSTER_TEST_HOST");
    CUstream stream = use_gpu(0);
    muster_dataset *datasets[COUNT_OF(transports)];
    for (int rank = 0; rank < ranks; rank++) {
        muster_worker *worker =
            connect_with(MUSTER_OPTIONS(.rank = rank, .world_size = ranks,
                                        .transport = transports[rank], .ring_size = 256 * KIB));
        SAME_TEXT(stats_of(worker).transport, transports[rank]);
        datasets[rank] = open_unkeyed(worker);
    }
    /* Rows with no key come back by rank. */
    for (int64_t round = 0; round < ROUNDS; round++)
        for (int rank = 0; rank < ranks; rank++)
            push_series(datasets[rank], rank * ROUNDS + round, 1, WORDS, stream);
    finish_ranks(datasets, ranks);
    verify_series(await_result(datasets[0]), ranks * ROUNDS);
}
