/* Chooses, at random and evenly, what an action is done to. */
#include "tests/simulation/lifecycle/actions.h"

struct model_worker *choose_worker(bool rank_only)
{
    struct model_worker *chosen = NULL;
    uint64_t seen = 0;
    for (size_t i = 0; i < model.worker_count; i++) {
        struct model_worker *worker = &model.workers[i];
        if (worker->state == WORKER_RUNNING && (worker->launch || !rank_only) && one_in(++seen))
            chosen = worker;
    }
    return chosen;
}

struct model_handle *choose_handle(handle_filter *filter, struct model_worker **worker)
{
    struct model_handle *chosen = NULL;
    uint64_t seen = 0;
    for (struct model_worker *owner = model.workers; owner < model.workers + model.worker_count;
         owner++) {
        for (size_t i = 0; owner->state == WORKER_RUNNING && i < MAX_WORKER_HANDLES; i++) {
            struct model_handle *handle = &owner->handles[i];
            if (handle->number && filter(handle) && one_in(++seen)) {
                chosen = handle;
                *worker = owner;
            }
        }
    }
    return chosen;
}

struct model_dataset *choose_dataset(void)
{
    return model.dataset_count ? &model.datasets[roll(model.dataset_count)] : NULL;
}
