#include "common/transport/rdma_settings.h"

#include <stdlib.h>

#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_sysfs.h"

static struct rdma_settings settings;

/* Loads the settings from an environment that has only that variable. */
static int load(const char *name, const char *value)
{
    clearenv();
    setenv(name, value, 1);
    return rdma_settings_load(&settings, &error);
}

/* Checks which of five ports the filter takes, as either variable. */
static void expect_taken(const char *filter, const char *expected)
{
    static const struct {
        const char *nic;
        int number;
    } ports[] = {{"mlx4_0", 1}, {"mlx4_0", 2}, {"mlx5_0", 1}, {"mlx5_1", 1}, {"mlx5_10", 1}};
    for (int nccl = 0; nccl < 2; nccl++) {
        OK(load(nccl ? "NCCL_IB_HCA" : "MUSTER_NICS", filter));
        char taken[] = "-----";
        for (size_t i = 0; i < COUNT_OF(ports); i++)
            if (nic_filter_allows(&settings.nics, ports[i].nic, ports[i].number))
                taken[i] = 'x';
        SAME_TEXT(taken, expected);
    }
}

Test(rdma_settings, the_nic_filter_has_nccls_syntax)
{
    expect_taken("mlx5", "--xxx");
    expect_taken("mlx5_1", "---xx");
    expect_taken("=mlx5_1", "---x-");
    expect_taken("=mlx5", "-----");
    expect_taken("^mlx5_1", "xxx--");
    expect_taken("^=mlx5_1,mlx4_0:2", "x-x-x");
    expect_taken("mlx4_0:2,mlx5_0:1,mlx5_1:2", "-xx--");
    expect_taken("=mlx4_0::0,mlx5_0:1:1:0", "xxx--");
    expect_taken("mlx4_0:,,mlx5_0:-1,", "xxx--");
    expect_taken("=", "xxxxx");
    expect_taken("^", "-----");
}

Test(rdma_settings, blanks_and_quotes_make_no_difference)
{
    expect_taken("", "xxxxx");
    expect_taken("\"\"", "xxxxx");
    expect_taken(" '^= mlx5_1 , mlx4_0:2 '\r\n", "x-x-x");
    OK(load("MUSTER_IB_TC", " \"106\"\n"));
    EQUAL(settings.traffic_class.value, 106);
}

Test(rdma_settings, a_bad_value_is_refused_only_in_musters_own_variable)
{
    static const struct {
        const char *own, *nccl, *value, *words;
    } cases[] = {
        {"MUSTER_NICS", "NCCL_IB_HCA", "mlx5_0 mlx5_1", "put commas between entries"},
        {"MUSTER_NICS", "NCCL_IB_HCA", "=^mlx5_0", "entry \"^mlx5_0\""},
        {"MUSTER_NICS", "NCCL_IB_HCA", "mlx5_0,^mlx5_1", "only before the whole list"},
        {"MUSTER_NICS", "NCCL_IB_HCA", "mlx5_0:one", "not NAME or NAME:PORT"},
        {"MUSTER_NICS", "NCCL_IB_HCA", "mlx5_0:4294967297", "not NAME or NAME:PORT"},
        {"MUSTER_NICS", "NCCL_IB_HCA", ":1", "not NAME or NAME:PORT"},
        {"MUSTER_NICS", "NCCL_IB_HCA", "\"", "not NAME or NAME:PORT"},
        {"MUSTER_IB_TC", "NCCL_IB_TC", "256", "MUSTER_IB_TC must be a traffic class from 0 to 255"},
        {"MUSTER_IB_TC", "NCCL_IB_TC", "cs3", "not \"cs3\""},
        {"MUSTER_IB_SL", "NCCL_IB_SL", "16", "from 0 to 15"},
        {"MUSTER_IB_SL", "NCCL_IB_SL", "-2", "from 0 to 15"},
        {"MUSTER_IB_TIMEOUT", "NCCL_IB_TIMEOUT", "20s", "from 0 to 31"},
        {"MUSTER_IB_GID_INDEX", "NCCL_IB_GID_INDEX", "99999999999999999999", "from 0 to 255"},
        {"MUSTER_IB_PKEY", "NCCL_IB_PKEY", "ffff", "such as 0x8001"},
        {"MUSTER_IB_PKEY", "NCCL_IB_PKEY", "0x10000", "such as 0x8001"},
        {"MUSTER_GPUDIRECT_LEVEL", "NCCL_NET_GDR_LEVEL", "near", "LOC, PIX, PXB, PHB, SYS"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        FAILS(load(cases[i].own, cases[i].value), MUSTER_E_INVALID, cases[i].words);
        OK(load(cases[i].nccl, cases[i].value));
    }
    FAILS(load("MUSTER_RDMA_CM", "2"), MUSTER_E_INVALID, "must be 1 or 0");
}

Test(rdma_settings, a_long_list_of_nics_is_refused)
{
    char list[2 * (MAX_FILTER_ENTRIES + 1)] = "a";
    for (size_t i = 1; i < MAX_FILTER_ENTRIES; i++)
        memcpy(list + 2 * i - 1, ",a", 3);
    OK(load("MUSTER_NICS", list));
    memcpy(list + strlen(list), ",a", 3);
    FAILS(load("MUSTER_NICS", list), MUSTER_E_LIMIT, "more than 64 entries");
}

Test(rdma_settings, nccls_numbers_are_read_as_nccl_reads_them)
{
    static const struct {
        const char *text;
        int value;
    } cases[] = {{"106", 106}, {"0x6a", 106}, {"010", 8}, {"41 # lossless", 41}, {"0", 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        OK(load("NCCL_IB_TC", cases[i].text));
        SAME_TEXT(settings.traffic_class.source, "NCCL_IB_TC");
        EQUAL(settings.traffic_class.value, cases[i].value);
    }
    OK(load("NCCL_IB_TC", "-1"));
    TRUE(!settings.traffic_class.source && settings.traffic_class.value == 0);
    OK(load("MUSTER_IB_TC", "010"));
    EQUAL(settings.traffic_class.value, 10);
}

Test(rdma_settings, musters_variable_comes_before_nccls_and_that_before_its_file)
{
    mock_sysfs_create();
    mock_sysfs_write("home", ".nccl.conf",
                     "#NCCL_IB_TC=1\nNCCL_IB_TC_X=2\nNCCL_IB_TC=3\r\nNCCL_IB_TC=4\nNCCL_IB_SL=5");
    mock_sysfs_write("home", "other.conf", "NCCL_IB_TC=6");
    OK(load("HOME", mock_sysfs_path("home", ".")));
    EQUAL(settings.service_level.value, 5);
    const struct {
        const char *name, *value;
        int traffic_class;
    } steps[] = {
        {"MUSTER_IB_TC", " ", 3},  {"NCCL_CONF_FILE", mock_sysfs_path("home", "other.conf"), 6},
        {"NCCL_IB_TC", "7", 7},    {"MUSTER_IB_TC", "8", 8},
        {"MUSTER_IB_TC", "-1", 0},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        setenv(steps[i].name, steps[i].value, 1);
        OK(rdma_settings_load(&settings, &error));
        EQUAL(settings.traffic_class.value, steps[i].traffic_class);
    }
    mock_sysfs_remove();
}

Test(rdma_settings, every_variable_that_is_forwarded_is_one_that_is_read)
{
    for (const char *const *name = rdma_variables; *name; name++)
        FAILS(load(*name, "*"), MUSTER_E_INVALID, *name);
}

/* Checks whether a NIC may read a GPU at PIX, PXB, PHB, SYS and an unknown distance. */
static void expect_direct(const char *variable, const char *level, const char *expected)
{
    OK(load(variable, level));
    char direct[] = "-----";
    for (int distance = DISTANCE_PIX; distance <= DISTANCE_UNKNOWN; distance++)
        if (rdma_may_go_direct(&settings, (enum distance)distance))
            direct[distance - DISTANCE_PIX] = 'x';
    SAME_TEXT(direct, expected);
}

Test(rdma_settings, the_level_says_how_far_a_nic_may_be_from_a_gpu)
{
    expect_direct("MUSTER_GPUDIRECT_LEVEL", "", "xx--x");
    expect_direct("MUSTER_GPUDIRECT_LEVEL", "LOC", "-----");
    expect_direct("MUSTER_GPUDIRECT_LEVEL", "pix", "x---x");
    expect_direct("MUSTER_GPUDIRECT_LEVEL", "PHB", "xxx-x");
    expect_direct("NCCL_NET_GDR_LEVEL", "SYS", "xxxxx");
    expect_direct("NCCL_NET_GDR_LEVEL", "0", "-----");
    expect_direct("NCCL_NET_GDR_LEVEL", "3", "xxx-x");
    expect_direct("NCCL_NET_GDR_LEVEL", "5", "xxxxx");
    expect_direct("NCCL_NET_GDR_LEVEL", "NVL", "-----");
    expect_direct("NCCL_NET_GDR_LEVEL", "near", "xx--x");
}
