/* The doctor's pairs and table, on a mock node whose rails do not reach each other. */
#include "worker/cli/doctor/doctor.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_node.h"
#include "worker/cli/status/status.h"

static struct doctor doctor;
static struct port_list peers;
static pthread_barrier_t all_rails;
static atomic_int trial_count;

/* Gives the doctor an InfiniBand node, and an aggregator with the same rails but no RoCE port. */
static void set_up_node(void)
{
    doctor = (struct doctor){.findings = json_array(),
                             .pairs = json_array(),
                             .table = json_array(),
                             .sysfs = mock_node_create(MOCK_INFINIBAND, 1)};
    doctor.port_count = ports_list(doctor.sysfs, &doctor.settings, NULL, doctor.ports);
    for (const struct rdma_port *port = doctor.ports; peers.count < MOCK_GPUS; port++) {
        struct listed_port *peer = &peers.ports[peers.count++];
        *peer = (struct listed_port){port->nic, port->number, port->kind, port->rate_gbps};
        memcpy(peer->gid, port->gid, sizeof peer->gid);
    }
}

static void tear_down_node(void)
{
    json_decref(doctor.findings);
    json_decref(doctor.pairs);
    json_decref(doctor.table);
    mock_sysfs_remove();
}

/* Rail 1 is slow the first time, and rails 2, 4 and 5 are cut. A trial of a port with its own rail
 * waits for the other ports' trials, so the survey ends only if they run at once. */
static int try_rail(const struct trial_target *target, const struct rdma_port *own,
                    const struct listed_port *peer, struct muster_error *failure)
{
    static _Thread_local int visits;
    (void)target;
    trial_count++;
    bool same_rail = strcmp(own->nic, peer->nic) == 0;
    if (same_rail && visits++ == 0)
        pthread_barrier_wait(&all_rails);
    char rail = own->nic[strlen("mlx5_")];
    if (same_rail && !strchr("245", rail) && (rail != '1' || visits > 1))
        return 0;
    return FAIL(failure, MUSTER_E_TIMEOUT, "%s is silent", peer->nic);
}

/* Checks the status of the one finding that begins with `start`, and returns its cure. */
static const char *expect_finding(const char *status, const char *start)
{
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(doctor.findings); i++) {
        const json_t *finding = json_array_get(doctor.findings, i);
        if (strncmp(member_text(finding, "finding"), start, strlen(start)) == 0) {
            TRUE(!found);
            found = finding;
        }
    }
    SAME_TEXT(found ? member_text(found, "status") : start, status);
    return member_text(found, "cure");
}

static void expect_table(const char *expected)
{
    struct buffer text = {0};
    doctor_finish_table(&doctor);
    doctor_format_table(&doctor, &text);
    SAME_TEXT(buffer_text(&text), expected);
    buffer_free(&text);
}

Test(doctor, tries_every_pair_and_gives_each_gpu_the_nearest_nic_that_works)
{
    set_up_node();
    pthread_barrier_init(&all_rails, NULL, MOCK_GPUS);
    doctor_survey_pairs(&doctor, &(struct pair_survey){NULL, &peers, try_rail, INT64_MAX});
    EQUAL(json_array_size(doctor.pairs), 64);
    EQUAL(trial_count, 64 + 4);
    for (int i = 0; i < MOCK_GPUS; i++) {
        struct gpu_findings gpu = {i};
        snprintf(gpu.pci_address, sizeof gpu.pci_address, "%s", mock_gpus[i]);
        doctor_add_gpu(&doctor, &gpu);
    }
    expect_table("GPU  NIC            DISTANCE  PATH  REACHES THE AGGREGATOR'S\n"
                 "0    mlx5_0:1       PIX       -     mlx5_0:1\n"
                 "1    mlx5_1:1       PIX       -     mlx5_1:1\n"
                 "2    mlx5_3:1       PXB       -     mlx5_3:1\n"
                 "3    mlx5_3:1       PIX       -     mlx5_3:1\n"
                 "4    mlx5_6:1       PHB       -     mlx5_6:1\n"
                 "5    mlx5_6:1       PHB       -     mlx5_6:1\n"
                 "6    mlx5_6:1       PIX       -     mlx5_6:1\n"
                 "7    mlx5_7:1       PIX       -     mlx5_7:1\n"
                 "-    mlx5_2:1       -         -     none\n"
                 "-    mlx5_4:1       -         -     none\n"
                 "-    mlx5_5:1       -         -     none\n"
                 "-    mlx5_bond_0:1  -         -     -\n");
    expect_finding("ok", "mlx5_1:1 reaches 1 of");
    expect_finding("warning", "mlx5_2:1 reaches none of the aggregator's ports: mlx5_2 is silent");
    expect_finding("note", "no port of this host reaches the aggregator's mlx5_2:1");
    expect_finding("note", "the aggregator has no port that mlx5_bond_0:1 could pair with");
    expect_finding("ok", "GPU 2's NIC is mlx5_3:1");
    CONTAINS(expect_finding("warning", "GPU 4's NIC is mlx5_6:1, across the CPU's host bridge; the "
                                       "nearer mlx5_4:1 was not seen to reach"),
             "MUSTER_GPUDIRECT_LEVEL=PHB");
    tear_down_node();
}

Test(doctor, starts_no_trial_after_its_deadline)
{
    set_up_node();
    doctor_survey_pairs(&doctor, &(struct pair_survey){NULL, &peers, try_rail, clock_ms()});
    EQUAL(trial_count, 0);
    expect_finding("note", "time ran out with 8 of mlx5_0:1's pairs untried");
    tear_down_node();
}

Test(doctor, says_why_a_port_has_no_pair_to_try)
{
    set_up_node();
    const struct pair_survey survey = {NULL, &peers, try_rail, INT64_MAX};
    peers = (struct port_list){.count = 2};
    peers.ports[0] = (struct listed_port){"mlx5_0", 1, PORT_INFINIBAND, .uses_rdma_cm = true};
    peers.ports[1] = (struct listed_port){"mlx5_1", 1, PORT_ROCE, .gid = {0xFE, 0x80, [15] = 1}};
    doctor_survey_pairs(&doctor, &survey);
    EQUAL(trial_count, 0);
    expect_finding("note", "mlx5_0:1 is not tried: the aggregator connects by rdma_cm");
    CONTAINS(expect_finding("warning", "mlx5_bond_0:1's GID 3 is of another IP version"),
             "NCCL_IB_GID_INDEX");
    tear_down_node();
}

Test(doctor, shows_the_nic_that_a_push_took_and_escapes_the_aggregators_names)
{
    set_up_node();
    doctor.port_count = 2;
    doctor_note_link(
        &doctor, &(struct muster_stats){.nic = "mlx5_1:1",
                                        .aggregator_nic = doctor_port_name("\x1b[2J\xff", 1).text});
    doctor_add_gpu(&doctor, &(struct gpu_findings){0, "0000:1B:00.0", "mlx5_1:1", "dmabuf"});
    expect_table("GPU  NIC       DISTANCE  PATH    REACHES THE AGGREGATOR'S\n"
                 "0    mlx5_1:1  PXB       dmabuf  \\x1B[2J\\xFF:1\n"
                 "-    mlx5_0:1  -         -       -\n");
    tear_down_node();
}
