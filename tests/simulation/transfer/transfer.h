/* A run that tests the transfer of rows. Ranks push, finish, wait and read all at once, while
 * connections break, one rank may be killed, and an aggregator with a journal is killed too. */
#ifndef TESTS_SIMULATION_TRANSFER_TRANSFER_H
#define TESTS_SIMULATION_TRANSFER_TRANSFER_H

void transfer_run(void);

#endif
