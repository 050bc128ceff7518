/* The simulator's RDMA fabric and its "verbs" transport. Each host has a few ports, only some pairs
 * of which reach each other, and ports die and come back. */
#ifndef TESTS_SIMULATION_RAILS_H
#define TESTS_SIMULATION_RAILS_H

#include "tests/simulation/process.h"

/* Lays out a new fabric, whose ports all work. */
void fabric_start(void);

/* Has the process, which has not been stepped, allow verbs and then tcp. */
void fabric_attach(struct process *process);

/* Kills the port at either end of the process's link, if that is of verbs. A loud death breaks the
 * port's links and takes it off its host's list. After a silent one, packets are just lost. */
void fabric_kill_port(const struct process *process, bool is_loud);

/* Brings every dead port back. */
void fabric_repair(void);

/* Counts what has become of the process's link since the last call, and checks it. */
void fabric_observe(const struct process *process);

const struct transport *fabric_transport(void);

#endif
