#include "server/base/nic_counters.h"

#include <stdio.h>
#include <string.h>

void nic_counters_init(struct nic_counters *table)
{
    pthread_mutex_init(&table->adding, NULL);
}

void nic_counters_destroy(struct nic_counters *table)
{
    pthread_mutex_destroy(&table->adding);
}

/* Needs the table's lock. */
static struct port_counters *find_or_add(struct nic_counters *table, const char *nic, int number)
{
    struct port_counters *port = table->ports;
    for (; port < table->ports + table->count; port++)
        if (port->number == number && strncmp(port->nic, nic, sizeof port->nic - 1) == 0)
            return port;
    if (table->count == MAX_COUNTED_PORTS)
        return NULL;
    snprintf(port->nic, sizeof port->nic, "%s", nic);
    port->number = number;
    table->count++; /* last, since readers take no lock */
    return port;
}

struct port_counters *nic_counters_of(struct nic_counters *table, const char *nic, int number)
{
    pthread_mutex_lock(&table->adding);
    struct port_counters *port = find_or_add(table, nic, number);
    pthread_mutex_unlock(&table->adding);
    return port;
}
