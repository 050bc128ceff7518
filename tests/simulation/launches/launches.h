/* A run that tests who is taken for whom. Runs of every kind start, overlap, are killed and start
 * again in one job. Whatever the aggregator makes of them, a complete result must hold the rows of
 * one pass of one run, and those that it resumed; and a run that nothing disturbs must succeed. */
#ifndef TESTS_SIMULATION_LAUNCHES_LAUNCHES_H
#define TESTS_SIMULATION_LAUNCHES_LAUNCHES_H

void launches_run(void);

#endif
