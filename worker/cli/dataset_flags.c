#include "worker/cli/dataset_flags.h"

#include <muster/worker.h>

#include "common/base/setting.h"

int dataset_flags_parse(const struct dataset_flags *flags, struct dataset_choice *out,
                        struct muster_error *error)
{
    *out = (struct dataset_choice){.step = -1,
                                   .timeout_ms = flags->partial ? 0 : MUSTER_DEFAULT_TIMEOUT,
                                   .partial = flags->partial != NULL};
    if (flags->step)
        TRY(setting_integer(flags->step, "--step", 0, INT64_MAX, &out->step, error));
    if (flags->generation)
        TRY(setting_integer(flags->generation, "--generation", 1, INT64_MAX, &out->generation,
                            error));
    if (flags->timeout)
        TRY(setting_duration(flags->timeout, "--timeout", 0, &out->timeout_ms, error));
    return 0;
}
