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

/* Ends the output: with all that was found as JSON, or else with the table. */
static void print_the_rest(const struct doctor *doctor)
{
    if (doctor->findings) {
        json_t *report =
            json_pack("{sb sO sO sO}", "ok", !doctor->failed, "findings", doctor->findings, "table",
                      doctor->table, "pairs", doctor->pairs);
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
        json_decref(report);
    } else if (json_array_size(doctor->table) > 0) {
        struct buffer text = {0};
        doctor_format_table(doctor, &text);
        printf("\n%s", buffer_text(&text));
        buffer_free(&text);
    }
}

/* Checks this machine, the aggregator at `address` and the GPUs, and prints the findings. With
 * settings that a worker would refuse, it leaves the aggregator out. Returns the command's exit
 * status. */
static int run_all_checks(const char *address, bool as_json)
{
    struct doctor doctor = {.address = address,
                            .sysfs = "/sys",
                            .findings = as_json ? json_array() : NULL,
                            .pairs = json_array(),
                            .table = json_array()};
    doctor_check_machine(&doctor);
    if (!doctor.failed)
        doctor_check_aggregator(&doctor);
    doctor_check_gpus(&doctor);
    doctor_finish_table(&doctor);
    print_the_rest(&doctor);
    json_decref(doctor.findings);
    json_decref(doctor.pairs);
    json_decref(doctor.table);
    return doctor.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Whether an aggregator would start under this environment's RDMA settings. */
static bool has_good_settings(void)
{
    struct rdma_settings settings;
    return rdma_settings_load(&settings, NULL) == 0 && ports_check("/sys", &settings, NULL) == 0;
}

int command_doctor(char **argv)
{
    static const struct usage usage = {
        "doctor [FLAGS]",
        "Checks this machine's RDMA devices and GPUs, and sends rows to an aggregator and back.\n"
        "It tries each pair of RDMA ports, and prints each GPU's NIC and what that reaches.\n"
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
    if ((!address || !address[strspn(address, " \t\r\n")]) && has_good_settings())
        return run_with_own_aggregator((char *)json);
    return run_all_checks(address, json != NULL);
}
