#include "worker/cli/doctor/doctor.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/flags.h"
#include "worker/cli/commands.h"

/* Replaces this process with `muster run -- muster doctor`, passing on `json`, which is the --json
 * flag or NULL. If that fails, prints the error and returns the exit status. */
static int run_with_own_aggregator(char *json)
{
    char self[PATH_MAX];
    if (realpath("/proc/self/exe", self))
        execv(self, (char *[]){self, "run", "--listen", "127.0.0.1:0", "--job", "doctor", "--",
                               self, "doctor", json, NULL});
    struct muster_error error;
    error_set_errno(&error, "cannot find this program, to start an aggregator with");
    return command_report_error(&error);
}

/* Checks this machine, the aggregator at `address` and the GPUs, and prints the findings. Returns
 * the command's exit status. */
static int run_all_checks(const char *address, bool as_json)
{
    struct doctor doctor = {.address = address, .findings = as_json ? json_array() : NULL};
    doctor_check_machine(&doctor);
    doctor_check_aggregator(&doctor);
    doctor_check_gpus(&doctor);
    if (as_json) {
        json_t *report = json_pack("{sb so}", "ok", !doctor.failed, "findings", doctor.findings);
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
        json_decref(report);
    }
    return doctor.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_doctor(char **argv)
{
    static const struct usage usage = {
        "doctor [FLAGS]",
        "Checks this machine's RDMA devices and GPUs, and sends rows to an aggregator and back.\n"
        "It uses MUSTER_ADDRESS and MUSTER_TOKEN, or else starts an aggregator on loopback. It\n"
        "pushes only to a job whose name begins with \"doctor\", and exits with 1 if a check "
        "fails.",
        false,
    };
    const char *address = getenv("MUSTER_ADDRESS");
    const char *json = NULL;
    const struct flag flags[] = {
        {"--address", "HOST:PORT", "the aggregator (MUSTER_ADDRESS)", &address},
        {"--json", NULL, "print the findings as JSON", &json},
    };
    struct muster_error error;
    int status = flags_parse(&usage, flags, COUNT_OF(flags), argv, &error);
    if (status == 0 && argv[0])
        status = FAIL(&error, MUSTER_E_INVALID, "doctor takes only flags, not \"%s\"; see --help",
                      argv[0]);
    if (status != 0)
        return command_report_error(&error);
    if (!address || !address[strspn(address, " \t\r\n")])
        return run_with_own_aggregator((char *)json);
    return run_all_checks(address, json != NULL);
}
