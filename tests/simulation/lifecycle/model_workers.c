/* The model's rules for launches, sessions and handles. */
#include "tests/simulation/lifecycle/model.h"

bool model_has_session(const struct model_launch *launch)
{
    for (size_t i = 0; i < model.worker_count; i++)
        if (model.workers[i].launch == launch && model.workers[i].state != WORKER_ENDED)
            return true;
    return false;
}

bool model_is_unused(const struct model_launch *launch)
{
    for (size_t i = 0; i < model.dataset_count; i++)
        if (model.datasets[i].launch == launch && !model.datasets[i].removed)
            return false;
    return !model_has_session(launch) && launch != &model.launches[model.launch_count - 1];
}

size_t model_count_workers(const struct model_launch *launch, uint32_t rank,
                           enum worker_state state)
{
    size_t count = 0;
    for (const struct model_worker *at = model.workers; at < model.workers + model.worker_count;
         at++)
        count += at->launch == launch && at->rank == rank && at->state == state;
    return count;
}

void model_add_rank(struct process *process, struct model_launch *launch, uint32_t rank,
                    int process_id)
{
    struct model_slot *slot = &launch->slots[rank];
    launch->ranks_return |= slot->state != SLOT_UNTAKEN && slot->state != SLOT_CONNECTED;
    *slot = (struct model_slot){SLOT_CONNECTED, process_id};
    model.workers[model.worker_count++] =
        (struct model_worker){process, WORKER_RUNNING, launch, rank, process_id};
}

void model_add_reader(struct process *process)
{
    model.workers[model.worker_count++] = (struct model_worker){process, WORKER_RUNNING};
}

struct model_handle *model_unused_handle(struct model_worker *worker)
{
    for (size_t i = 0; i < MAX_WORKER_HANDLES; i++)
        if (!worker->handles[i].number)
            return &worker->handles[i];
    return NULL;
}

void model_release(struct model_worker *worker, struct model_handle *handle)
{
    if (handle->member) {
        worker->gave_up |= handle->member->state == MEMBER_OPEN;
        model_lose(handle->member, 0);
        model_abandon_promise(handle->member);
    }
    handle->number = 0;
    handle->member = NULL;
}

void model_end_session(struct model_worker *worker)
{
    for (size_t i = 0; i < MAX_WORKER_HANDLES; i++)
        model_release(worker, &worker->handles[i]);
    bool is_lost = worker->state == WORKER_KILLED || worker->gave_up;
    worker->state = WORKER_ENDED;
    if (!worker->launch || model_count_workers(worker->launch, worker->rank, WORKER_RUNNING) ||
        model_count_workers(worker->launch, worker->rank, WORKER_KILLED))
        return;
    struct model_slot *slot = &worker->launch->slots[worker->rank];
    slot->state = !is_lost ? SLOT_LEFT : worker->fell_silent ? SLOT_SILENT : SLOT_LOST;
    slot->left_in = model.period;
    slot->datasets_before = model.dataset_count;
}

void model_next_period(void)
{
    for (size_t i = 0; i < model.worker_count; i++)
        if (model.workers[i].state == WORKER_KILLED)
            model_end_session(&model.workers[i]);
    model.period_began_at = world.now;
    /* What closes in the idle time is as old, for --retain, as what closed just before it. */
    model_review(model.period++);
}

/* The journal has neither when a rank left in good order, nor whether a worker has given up. */
void model_restart(void)
{
    for (size_t i = 0; i < model.launch_count; i++)
        for (size_t rank = 0; rank < MAX_WORLD; rank++)
            model.launches[i].slots[rank].left_in = model.period;
    for (size_t i = 0; i < model.worker_count; i++) {
        struct model_worker *worker = &model.workers[i];
        worker->gave_up = worker->fell_silent = false;
        for (const struct model_handle *at = worker->handles;
             at < worker->handles + MAX_WORKER_HANDLES; at++)
            if (at->member && at->dataset->members[worker->rank] != at->member)
                world_count("restarts with a replaced rank's handle");
    }
    model_find_takeovers();
}

bool model_has_opened(const struct model_worker *worker, const struct model_dataset *dataset)
{
    for (size_t i = 0; i < MAX_WORKER_HANDLES; i++)
        if (worker->handles[i].member && worker->handles[i].dataset == dataset)
            return true;
    return false;
}

bool model_is_held(const struct model_dataset *dataset)
{
    for (size_t i = 0; i < model.worker_count; i++)
        for (const struct model_handle *at = model.workers[i].handles;
             at < model.workers[i].handles + MAX_WORKER_HANDLES; at++)
            if (at->number && at->dataset == dataset)
                return true;
    return false;
}
