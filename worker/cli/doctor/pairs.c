/* The doctor's test of each pair of RDMA ports: one of this host's, and one of the aggregator's. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/transport/transport.h"
#include "worker/cli/doctor/doctor.h"
#include "worker/cli/status/status.h"
#include "worker/core/pairs.h"

/* A silent pair takes about a second, and each of this host's ports has a thread. */
enum { PAIRS_MS = 20000 };

/* The trials of one of this host's ports. */
struct port_trials {
    const struct pair_survey *survey;
    const struct rdma_port *own;
    const struct listed_port *peers[MAX_LISTED_PORTS]; /* of its kind, likeliest first */
    size_t peer_count;
    pthread_t thread;
    bool has_thread;
    json_t *pairs; /* as in struct doctor, one for each of `peers` */
};

struct port_name doctor_port_name(const char *nic, int number)
{
    char escaped[NIC_NAME_BYTES];
    text_escape_to_fit(escaped, sizeof escaped, nic);
    struct port_name name;
    snprintf(name.text, sizeof name.text, "%s:%d", escaped, number);
    return name;
}

static json_t *describe_pair(const char *nic, const char *aggregator_nic, const char *status,
                             const char *cause)
{
    return json_pack("{ss ss ss ss?}", "nic", nic, "aggregator_nic", aggregator_nic, "status",
                     status, "cause", cause);
}

static json_t *try_pair(const struct port_trials *trials, const struct listed_port *peer)
{
    const struct pair_survey *survey = trials->survey;
    struct muster_error error;
    const char *status = "untried", *cause = "the doctor's time for pairs ran out";
    if (clock_ms() < survey->deadline) {
        bool reached = survey->try_pair(survey->target, trials->own, peer, &error) == 0;
        status = reached ? "reached" : "failed";
        cause = reached ? NULL : error.message;
    }
    return describe_pair(doctor_port_name(trials->own->nic, trials->own->number).text,
                         doctor_port_name(peer->nic, peer->number).text, status, cause);
}

static bool has_member(const json_t *pair, const char *key, const char *text)
{
    return !text || strcmp(member_text(pair, key), text) == 0;
}

/* How many of the pairs have those ports and that status. NULL stands for any. */
static size_t count_pairs(const json_t *pairs, const char *nic, const char *aggregator_nic,
                          const char *status)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        count += has_member(pair, "nic", nic) &&
                 has_member(pair, "aggregator_nic", aggregator_nic) &&
                 has_member(pair, "status", status);
    }
    return count;
}

/* A thread's function: tries a port with each of its peers. */
static void *try_port(void *context)
{
    struct port_trials *trials = context;
    for (size_t i = 0; i < trials->peer_count; i++)
        json_array_append_new(trials->pairs, try_pair(trials, trials->peers[i]));
    /* On a busy host the likeliest pair may only have been slow. */
    if (trials->peer_count > 0 && count_pairs(trials->pairs, NULL, NULL, "reached") == 0 &&
        clock_ms() < trials->survey->deadline)
        json_array_set_new(trials->pairs, 0, try_pair(trials, trials->peers[0]));
    return NULL;
}

json_t *doctor_reached_from(const struct doctor *doctor, const char *nic)
{
    json_t *reached = json_array();
    for (size_t i = 0; i < json_array_size(doctor->pairs); i++) {
        const json_t *pair = json_array_get(doctor->pairs, i);
        if (has_member(pair, "nic", nic) && has_member(pair, "status", "reached"))
            json_array_append(reached, json_object_get(pair, "aggregator_nic"));
    }
    return reached;
}

void doctor_note_link(struct doctor *doctor, const struct muster_stats *stats)
{
    if (!*stats->nic)
        return;
    json_t *linked = describe_pair(stats->nic, stats->aggregator_nic, "reached", NULL);
    for (size_t i = 0; i < json_array_size(doctor->pairs); i++) {
        const json_t *pair = json_array_get(doctor->pairs, i);
        if (has_member(pair, "nic", stats->nic) &&
            has_member(pair, "aggregator_nic", stats->aggregator_nic)) {
            json_array_set_new(doctor->pairs, i, linked);
            return;
        }
    }
    json_array_append_new(doctor->pairs, linked);
}

/* Reports why a port has no pair to try. */
static void report_no_peer(struct doctor *doctor, const struct rdma_port *own,
                           const struct port_list *peers)
{
    struct port_name name = doctor_port_name(own->nic, own->number);
    const struct listed_port *alike = NULL;
    for (size_t i = 0; i < peers->count; i++)
        if (peers->ports[i].kind == own->kind)
            alike = &peers->ports[i];
    if (!alike)
        doctor_report(doctor, "pair", VERDICT_NOTE, "none, if it is for another network",
                      "the aggregator has no port that %s could pair with", name.text);
    else if (alike->uses_rdma_cm)
        doctor_report(doctor, "pair", VERDICT_NOTE,
                      "to pair ports, unset MUSTER_RDMA_CM for the aggregator",
                      "%s is not tried: the aggregator connects by rdma_cm", name.text);
    else
        doctor_report(doctor, "pair", VERDICT_WARNING,
                      "give both ends' ports addresses of one IP version, and the aggregator this "
                      "host's MUSTER_IB_GID_INDEX, NCCL_IB_GID_INDEX or NCCL_IB_ADDR_FAMILY",
                      "%s's GID %d is of another IP version than the aggregator's GIDs", name.text,
                      own->gid_index);
}

/* Reports how many of the aggregator's ports one of this host's has reached, or why none. */
static void report_port(struct doctor *doctor, const struct port_trials *trials)
{
    struct port_name own = doctor_port_name(trials->own->nic, trials->own->number);
    size_t count = json_array_size(trials->pairs);
    size_t reached = count_pairs(trials->pairs, NULL, NULL, "reached");
    size_t untried = count_pairs(trials->pairs, NULL, NULL, "untried");
    const json_t *likeliest = json_array_get(trials->pairs, 0);
    if (count == 0)
        report_no_peer(doctor, trials->own, trials->survey->peers);
    else if (reached > 0)
        doctor_report(doctor, "pair", VERDICT_OK, NULL, "%s reaches %zu of the aggregator's ports",
                      own.text, reached);
    else if (untried < count)
        doctor_report(doctor, "pair", VERDICT_WARNING,
                      "check its switch, and that both ends agree on subnet, partition and traffic "
                      "class; if it is for another network, leave it out with MUSTER_NICS=^=NAME",
                      "%s reaches none of the aggregator's ports: %s", own.text,
                      member_text(likeliest, "cause"));
    if (untried > 0)
        doctor_report(doctor, "pair", VERDICT_NOTE, "try fewer at a time, with MUSTER_NICS",
                      "time ran out with %zu of %s's pairs untried", untried, own.text);
}

/* Reports each port of the aggregator's that was tried from this host, and never reached. */
static void report_unreached_peers(struct doctor *doctor, const struct port_list *peers)
{
    for (const struct listed_port *peer = peers->ports; peer < peers->ports + peers->count;
         peer++) {
        struct port_name name = doctor_port_name(peer->nic, peer->number);
        size_t failed = count_pairs(doctor->pairs, NULL, name.text, "failed");
        if (failed > 0 && failed == count_pairs(doctor->pairs, NULL, name.text, NULL))
            doctor_report(doctor, "pair", VERDICT_NOTE,
                          "if it is for another network, leave it out with MUSTER_NICS there",
                          "no port of this host reaches the aggregator's %s", name.text);
    }
}

/* Gives each of the `count` ports at `own` its trials, in the order that a worker would try them.
 */
static void plan_trials(const struct pair_survey *survey, const struct rdma_port *own, size_t count,
                        struct port_trials *out)
{
    static struct port_pair order[MAX_RDMA_PORTS * MAX_LISTED_PORTS];
    for (size_t i = 0; i < count; i++)
        out[i] = (struct port_trials){survey, &own[i], .pairs = json_array()};
    const struct pairing pairing = {own, NULL, count, survey->peers->ports, survey->peers->count};
    for (size_t i = 0, pair_count = pairs_order(&pairing, order); i < pair_count; i++) {
        struct port_trials *trials = &out[order[i].own];
        trials->peers[trials->peer_count++] = &pairing.peers[order[i].peer];
    }
}

void doctor_survey_pairs(struct doctor *doctor, const struct pair_survey *survey)
{
    struct rdma_port own[MAX_RDMA_PORTS];
    size_t count = 0;
    for (size_t i = 0; i < doctor->port_count; i++)
        if (doctor->ports[i].obstacle == PORT_USABLE && !doctor->ports[i].uses_rdma_cm)
            own[count++] = doctor->ports[i];
    struct port_trials all[MAX_RDMA_PORTS];
    plan_trials(survey, own, count, all);
    for (size_t i = 0; i < count; i++)
        all[i].has_thread = pthread_create(&all[i].thread, NULL, try_port, &all[i]) == 0;
    for (struct port_trials *trials = all; trials < all + count; trials++) {
        if (trials->has_thread)
            pthread_join(trials->thread, NULL);
        else
            try_port(trials);
        report_port(doctor, trials);
        json_array_extend(doctor->pairs, trials->pairs);
        json_decref(trials->pairs);
    }
    report_unreached_peers(doctor, survey->peers);
}

void doctor_check_pairs(struct doctor *doctor)
{
    bool has_port = false;
    for (size_t i = 0; i < doctor->port_count; i++)
        has_port |= doctor->ports[i].obstacle == PORT_USABLE;
    const struct transport *verbs;
    if (!has_port || !doctor->may_push || !(doctor->on_offer & transport_bit("verbs")) ||
        transport_find("verbs", &verbs, NULL) != 0)
        return;
    const struct trial_target target = {doctor->address, doctor->connect_timeout_ms,
                                        &doctor->settings};
    struct aggregator_ports peers = {0};
    struct muster_error error;
    if (pair_trial_list_ports(&target, &peers, &error) != 0) {
        doctor_report(doctor, "pair", VERDICT_FAILED, "see the aggregator's log",
                      "cannot learn the aggregator's RDMA ports: %s", error.message);
        return;
    }
    if (peers.list.count == 0)
        doctor_report(doctor, "pair", VERDICT_WARNING, "run `muster doctor` on its host",
                      "the aggregator cannot use verbs: %s", peers.list.problem);
    else
        doctor_survey_pairs(doctor, &(struct pair_survey){&target, &peers.list, pair_trial_run,
                                                          clock_ms() + PAIRS_MS});
    buffer_free(&peers.reply);
}
