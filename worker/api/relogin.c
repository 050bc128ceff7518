#include "worker/api/relogin.h"

/* How a worker's session stands. */
enum standing { SESSION_KEPT, AGGREGATOR_UNREACHABLE, SESSION_REFUSED };

/* Returns whether the worker has lost its session, and why. An end that a new login would not cure
 * counts as SESSION_KEPT. A refused token is such an end, unless a token file may bring another. */
static enum standing standing_of(muster_worker *worker)
{
    const struct client *client = &worker->shared.client;
    enum standing standing = SESSION_KEPT;
    pthread_mutex_lock(&worker->shared.lock);
    bool is_curable = client->error.code == MUSTER_E_DISCONNECTED ||
                      (client->error.code == MUSTER_E_DENIED && worker->renewal.file.path[0]);
    if (client->state == CLIENT_ENDED && is_curable)
        standing = client->was_refused ? SESSION_REFUSED : AGGREGATOR_UNREACHABLE;
    pthread_mutex_unlock(&worker->shared.lock);
    return standing;
}

/* Replaces a worker that has lost its session: connects a new one with the same settings, and
 * stores it in ended->successor, unless another thread does so first. It tries for at most the
 * lease, the time that either side waits for a silent peer. Frees the ended worker's ring and GPU
 * memory. */
static int add_successor(muster_worker *ended, struct muster_error *error)
{
    struct config config = worker_current_config(ended);
    config.options.connect_timeout_ms =
        MIN(config.options.connect_timeout_ms, ended->shared.client.lease_ms);
    muster_worker *successor;
    int status = worker_connect(&config, &successor, error);
    explicit_bzero(config.token, sizeof config.token);
    TRY(status);
    if (!atomic_compare_exchange_strong(&ended->successor, &(muster_worker *){NULL}, successor)) {
        muster_close(successor, 0, NULL);
        return 0;
    }
    /* If a push is stuck in the GPU's driver, muster_close frees these instead. */
    if (shared_client_lock_pushes(&ended->shared, NULL) == 0) {
        worker_stop_sending(ended);
        pthread_mutex_unlock(&ended->shared.push_lock);
    }
    return 0;
}

int worker_act_logged_in(muster_worker *worker, worker_action *action, void *argument,
                         struct muster_error *error)
{
    muster_worker *newest = worker_newest(worker);
    if (standing_of(newest) == SESSION_KEPT) {
        int status = action(newest, argument, error);
        if (status != MUSTER_E_DISCONNECTED || standing_of(newest) != SESSION_REFUSED)
            return status;
    }
    TRY(add_successor(newest, error));
    return action(worker_newest(newest), argument, error);
}
