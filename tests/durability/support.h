/* What the tests of durability share. */
#ifndef TESTS_DURABILITY_SUPPORT_H
#define TESTS_DURABILITY_SUPPORT_H

#include <signal.h>

#include "common/base/limits.h"
#include "tests/support/c/stream.h"

#define RESUME MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true)

/* Pushes the ids from `first` up to `end`, one at a time, each with the value `base` + id. */
void push_ids(muster_dataset *dataset, int64_t first, int64_t end, int64_t base);

/* Opens a dataset, pushes `rows` ids as push_ids does, and waits until it is sealed. */
muster_dataset *run_pass(muster_worker *worker, const char *name, int64_t rows, int64_t base);

/* As run_pass, but frees the dataset and its result, so that nothing holds its rows. */
void run_unheld_pass(muster_worker *worker, const char *name, int64_t rows, int64_t base);

/* Attaches a new reader to the latest generation of a step. */
muster_dataset *attach_to(const char *name, int64_t step);

/* One column of the rows that a resumed dataset took over, as `render` shows it. */
const char *render_kept(muster_dataset *dataset, const char *column);

/* Returns the status of reading the result's first batch. */
int try_read(muster_result *result);

/* Kills the aggregator, and starts another. */
void crash_and_restart(void);

/* The path of the nth file with that suffix in the data directory, from 0. */
const char *data_file(const char *suffix, size_t nth);

size_t count_data_files(const char *suffix);

/* A number from the environment, with which a test can be run at full size. */
int64_t number_from_environment(const char *variable, int64_t otherwise);

#endif
