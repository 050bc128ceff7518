/* What the tests of durability share. */
#ifndef TESTS_DURABILITY_SUPPORT_H
#define TESTS_DURABILITY_SUPPORT_H

#include <signal.h>

#include "common/base/limits.h"
#include "tests/support/c/stream.h"

#define RESUME MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true)

/* Pushes the ids from `first` up to `end`, one at a time, each with a value of `base` more. */
void push_ids(muster_dataset *dataset, int64_t first, int64_t end, int64_t base);

/* A whole pass of one rank, which is sealed on return. */
muster_dataset *run_pass(muster_worker *worker, const char *name, int64_t rows, int64_t base);

/* The latest generation of a step, through a new reader. */
muster_dataset *attach_to(const char *name, int64_t step);

/* One column of the rows that a dataset has kept. */
const char *render_kept(muster_dataset *dataset, const char *column);

int try_read(muster_result *result);

/* Kills the aggregator, and starts another. */
void crash(void);

/* The nth file of that suffix in the data directory, from 0; and how many there are. */
const char *data_file(const char *suffix, size_t nth);
size_t count_data_files(const char *suffix);

/* A line of /proc/PID/status, such as "RssAnon", in bytes. */
int64_t memory_of(pid_t pid, const char *name);

/* A number from the environment, with which a test can be run at full size. */
int64_t scale(const char *variable, int64_t otherwise);

#endif
