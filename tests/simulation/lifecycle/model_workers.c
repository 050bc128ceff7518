/* The model's rules for launches, sessions and handles. */
#include "tests/simulation/lifecycle/model.h"

struct model_launch *model_current_launch(void)
{
    return model.launch_count ? &model.launches[model.launch_count - 1] : NULL;
}

static void lose_open_members(struct model_worker *worker, int loss_code)
{
    for (size_t i = 0; i < MAX_WORKER_HANDLES; i++) {
        struct member *member = worker->handles[i].member;
        if (member && member->state == MEMBER_OPEN) {
            model_lose(member, loss_code);
            worker->gave_up = true;
        }
    }
}

static void supersede(struct model_worker *worker)
{
    worker->superseded = true;
    lose_open_members(worker, MUSTER_E_SUPERSEDED);
}

void model_begin_launch(struct model_launch launch)
{
    for (size_t i = 0; i < model.worker_count; i++)
        if (model.workers[i].launch)
            supersede(&model.workers[i]);
    model.launches[model.launch_count++] = launch;
}

void model_add_rank(struct process *process, uint32_t rank, int process_id)
{
    struct model_launch *launch = model_current_launch();
    for (size_t i = 0; i < model.worker_count; i++) {
        struct model_worker *other = &model.workers[i];
        if (other->launch == launch && other->rank == rank) {
            supersede(other);
            other->replaced = true;
        }
    }
    launch->slots[rank] = (struct model_slot){SLOT_CONNECTED, process_id};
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
    if (worker->launch && !worker->superseded) {
        struct model_slot *slot = &worker->launch->slots[worker->rank];
        slot->state = worker->state == WORKER_KILLED || worker->gave_up ? SLOT_LOST : SLOT_LEFT;
        slot->left_in = model.period;
    }
    worker->state = WORKER_ENDED;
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

/* The journal has neither when a rank left nor whether a worker has given up. */
void model_restart(void)
{
    for (size_t rank = 0; rank < MAX_WORLD; rank++)
        model_current_launch()->slots[rank].left_in = model.period;
    for (size_t i = 0; i < model.worker_count; i++)
        model.workers[i].gave_up = false;
}

bool model_has_opened(const struct model_worker *worker, const struct model_dataset *dataset)
{
    for (size_t i = 0; i < MAX_WORKER_HANDLES; i++)
        if (worker->handles[i].member && (!dataset || worker->handles[i].dataset == dataset))
            return true;
    return false;
}
