/* Compares the API's list of datasets with the model. */
#ifndef TESTS_SIMULATION_LIFECYCLE_LISTING_H
#define TESTS_SIMULATION_LIFECYCLE_LISTING_H

#include "tests/simulation/lifecycle/model.h"

void listing_check(void);

bool listing_has(const struct model_dataset *dataset);

#endif
