#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "worker/api/config.h"

/* Last, since its global `error` would be shadowed in the headers above. */
#include "tests/support/c/expect.h"

#define TOKEN "job.rw.0.0.00000000.0000000000000000000000000000000000000000000000000000000000000000"

Test(settings, sizes_and_times_work_as_people_type_them)
{
    const char *const four_gib[] = {"4g", "4GiB", " 4 GB\r\n", "4096m", "4294967296", "4.0Gi"};
    const char *const ninety_seconds[] = {"90", "90s", "1.5m", "90000ms", "1.5 minutes", "90.0\n"};
    const char *const wrong[] = {"", "g", "-1", "4 furlongs", "1.2.3", "1,5", "1e99", "nan"};
    uint64_t size;
    int64_t duration;
    OK(setting_duration("2 weeks", "it", 0, &duration, &error));
    EQUAL(duration, 14 * 86400000);
    for (size_t i = 0; i < COUNT_OF(four_gib); i++) {
        OK(setting_size(four_gib[i], "it", 0, 8 * GIB, &size, &error));
        EQUAL(size, 4 * GIB);
        OK(setting_duration(ninety_seconds[i], "it", 0, &duration, &error));
        EQUAL(duration, 90000);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        FAILS(setting_size(wrong[i], "it", 0, 8 * GIB, &size, &error), MUSTER_E_INVALID, "such as");
        FAILS(setting_duration(wrong[i], "it", 0, &duration, &error), MUSTER_E_INVALID, "such as");
    }
}

Test(settings, addresses_take_every_usual_form)
{
    const char *const forms[][2] = {
        {"127.0.0.1:9", "127.0.0.1:9"}, {":9", "127.0.0.1:9"}, {"127.0.0.2\r\n", "127.0.0.2:7117"},
        {"[::1]:9", "[::1]:9"},         {"::1", "[::1]:7117"}, {"[::1]", "[::1]:7117"}};
    struct sockets sockets;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char text[ADDRESS_TEXT_BYTES];
        OK(sockets_init(&sockets, forms[i][0], "it", &error));
        address_format(&sockets.addresses[0], text);
        SAME_TEXT(text, forms[i][1]);
    }
    const char *const wrong[] = {"127.0.0.1:65536", "127.0.0.1:", "[::1", "tcp://127.0.0.1"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(sockets_init(&sockets, wrong[i], "it", &error), MUSTER_E_INVALID, "HOST:PORT");
}

static int load(struct config *config)
{
    memset(config, 0, sizeof *config);
    return config_load(config, NULL, &error);
}

static void expect_rank(int rank, int world_size)
{
    struct config config;
    OK(load(&config));
    EQUAL(config.options.rank, rank);
    EQUAL(config.options.world_size, world_size);
}

Test(settings, the_innermost_launcher_gives_the_rank)
{
    clearenv();
    setenv("MUSTER_ADDRESS", ":1", 1);
    setenv("MUSTER_TOKEN", TOKEN, 1);
    struct config config;
    setenv("RANK", "3", 1);
    FAILS(load(&config), MUSTER_E_INVALID, "set WORLD_SIZE too");
    unsetenv("RANK");
    setenv("SLURM_PROCID", "1", 1);
    setenv("SLURM_NTASKS", "2", 1);
    expect_rank(0, 1);
    setenv("SLURM_STEP_NUM_TASKS", "2", 1);
    expect_rank(1, 2);
    setenv("OMPI_COMM_WORLD_RANK", "2", 1);
    setenv("OMPI_COMM_WORLD_SIZE", "3", 1);
    expect_rank(2, 3);
    setenv("RANK", "7", 1);
    setenv("WORLD_SIZE", "8", 1);
    expect_rank(7, 8);
    setenv("MUSTER_RANK", " 5\r", 1);
    expect_rank(5, 8);
    setenv("MUSTER_WORLD_SIZE", "5", 1);
    FAILS(load(&config), MUSTER_E_INVALID, "MUSTER_RANK must be a whole number from 0 to 4");
}

Test(settings, a_token_file_may_come_from_windows)
{
    struct config config;
    clearenv();
    FAILS(load(&config), MUSTER_E_INVALID, "set MUSTER_ADDRESS");
    setenv("MUSTER_ADDRESS", ":1", 1);
    FAILS(load(&config), MUSTER_E_DENIED, "set MUSTER_TOKEN");
    char path[] = "/tmp/muster-test-XXXXXX";
    int file = mkstemp(path);
    TRUE(dprintf(file, "\xEF\xBB\xBF" TOKEN "\r\n") > 0 && close(file) == 0);
    setenv("MUSTER_TOKEN_FILE", path, 1);
    OK(load(&config));
    SAME_TEXT(config.token, TOKEN);
    unlink(path);
    FAILS(load(&config), MUSTER_E_SYSTEM, path);
}
