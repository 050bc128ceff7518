#include "server/connection/link_stats.h"

#include <stdio.h>

#include "server/job/job_lock.h"

static struct port_name name_of(const struct link_port *port)
{
    struct port_name name = {.number = port->number};
    snprintf(name.nic, sizeof name.nic, "%s", port->nic);
    return name;
}

void link_stats_up(struct connection *connection)
{
    const struct link *link = connection->link;
    if (link->own_port.nic[0])
        connection->port_counters = nic_counters_of(&connection->aggregator->nics,
                                                    link->own_port.nic, link->own_port.number);
    if (connection->port_counters)
        connection->port_counters->links++;

    struct session *session = connection->session;
    job_lock(session->job);
    struct worker_status *status = &session->worker->status;
    snprintf(status->transport, sizeof status->transport, "%s", link->transport->name);
    snprintf(status->gid, sizeof status->gid, "%s", link->peer_port.gid);
    status->port = name_of(&link->peer_port);
    status->aggregator_port = name_of(&link->own_port);
    job_unlock(session->job);
}

void link_stats_error(struct connection *connection)
{
    if (connection->port_counters)
        connection->failed_port = connection->port_counters;
    link_stats_closed(connection);
}

void link_stats_count_error(struct connection *connection)
{
    if (connection->failed_port)
        connection->failed_port->errors++;
    connection->failed_port = NULL;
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
