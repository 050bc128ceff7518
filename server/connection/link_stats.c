#include "server/connection/link_stats.h"

#include <stdio.h>

#include "server/job/job_lock.h"

void link_stats_up(struct connection *connection)
{
    struct session *session = connection->session;
    job_lock(session->job);
    snprintf(session->worker->status.transport, PATH_NAME_BYTES, "%s",
             connection->link->transport->name);
    job_unlock(session->job);
}

void link_stats_error(struct connection *connection)
{
    if (connection->port_counters)
        connection->port_counters->errors++;
    link_stats_closed(connection);
}

void link_stats_closed(struct connection *connection)
{
    if (connection->port_counters)
        connection->port_counters->links--;
    connection->port_counters = NULL;
}

void link_stats_failover(struct connection *connection)
{
    struct session *session = connection->session;
    job_lock(session->job);
    session->worker->status.failovers++;
    job_unlock(session->job);
    counter_add(&connection->aggregator->counters.failovers, 1);
}
