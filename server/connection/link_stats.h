/* What admins are shown of a connection's data link. Call each with no lock held. */
#ifndef SERVER_CONNECTION_LINK_STATS_H
#define SERVER_CONNECTION_LINK_STATS_H

#include "server/connection/connection.h"

/* The link has come up. Notes its transport and ports for the worker, and counts it as in use. */
void link_stats_up(struct connection *connection);

/* The link has failed, whichever end found that. This notes one error against the aggregator's
 * port, and none if the link never came up: on a network of rails most pairs of ports cannot reach
 * each other. */
void link_stats_error(struct connection *connection);

/* Counts the error that was noted, if any. Call once the worker wants another link, or has gone
 * without a goodbye: under rdma_cm a worker that leaves breaks its link before its goodbye comes.
 */
void link_stats_count_error(struct connection *connection);

/* The link is being closed, whether or not it came up. */
void link_stats_closed(struct connection *connection);

/* The link that has just come up replaces one that failed, on other ports or another transport. */
void link_stats_failover(struct connection *connection);

#endif
