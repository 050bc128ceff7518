#include "worker/core/rails.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"

enum {
    /* A proof takes one round trip, and on RoCE a neighbour lookup at each end. */
    QUICK_INTERVAL_MS = 30,
    /* A worker's first proof also pays for all that either end does only once, and often at the
     * moment when every rank starts. Ranks that gave it up would crowd the other NICs. */
    FIRST_PROOF_INTERVAL_MS = 150,
    /* InfiniBand has no such lookup, and its addresses often leave every partner to be tried. */
    LATER_GUESS_INTERVAL_MS = 10,
    REDIAL_INTERVAL_MS = 80,
    NEAREST_INTERVAL_MS = 120,
    PATIENT_INTERVAL_MS = 200,
    PATIENT_PAIRS = 2,
    BREAKS_BEFORE_REST = 2,
    BREAKS_COUNTED_MS = 30000,
};

struct pair_history {
    uint32_t failed_in; /* the number of the last search in which it failed, or 0 */
    bool was_silent;    /* then, and it has not yet had a patient try */
    bool is_unfit;      /* it passes the proof, but its links are of no use */
};

struct pair_table {
    struct rdma_port own[MAX_RDMA_PORTS];
    struct listed_port peers[MAX_RDMA_PORTS];
    char peer_nics[MAX_RDMA_PORTS][NIC_NAME_BYTES];
    size_t own_count, peer_count;
    bool by_rdma_cm; /* then there is one pair, whose ports rdma_cm chooses */
    size_t count;
    struct port_pair pairs[MAX_RDMA_PORTS * MAX_RDMA_PORTS];
    struct pair_history history[MAX_RDMA_PORTS][MAX_RDMA_PORTS]; /* by own port, then peer */
};

static bool is_port(const struct link_port *name, const char *nic, int number)
{
    return name->number == number && strcmp(name->nic, nic) == 0;
}

bool pair_name_equal(const struct pair_name *a, const struct pair_name *b)
{
    return is_port(&a->own, b->own.nic, b->own.number) &&
           is_port(&a->peer, b->peer.nic, b->peer.number);
}

/* The name of the pair at that index of the table. */
static struct pair_name name_of(const struct pair_table *table, size_t index)
{
    struct pair_name name = {0};
    if (table->by_rdma_cm)
        return name;
    const struct rdma_port *own = &table->own[table->pairs[index].own];
    const struct listed_port *peer = &table->peers[table->pairs[index].peer];
    snprintf(name.own.nic, sizeof name.own.nic, "%s", own->nic);
    snprintf(name.peer.nic, sizeof name.peer.nic, "%s", peer->nic);
    name.own.number = own->number;
    name.peer.number = peer->number;
    return name;
}

/* The index of the pair of that name, or the table's count if it has none. */
static size_t find_pair(const struct pair_table *table, const struct pair_name *name)
{
    size_t index = 0;
    for (; index < table->count; index++) {
        struct pair_name candidate = name_of(table, index);
        if (pair_name_equal(&candidate, name))
            break;
    }
    return index;
}

static struct pair_history *history_of(struct pair_table *table, size_t index)
{
    return &table->history[table->pairs[index].own][table->pairs[index].peer];
}

/* Whether some two of the table's ports could connect by rdma_cm, as one of them has to. */
static bool has_pair_for_rdma_cm(const struct pair_table *table)
{
    for (const struct rdma_port *own = table->own; own < table->own + table->own_count; own++)
        for (size_t i = 0; i < table->peer_count; i++)
            if (own->kind == table->peers[i].kind &&
                (own->uses_rdma_cm || table->peers[i].uses_rdma_cm))
                return true;
    return false;
}

/* Fills in the table's pairs from its ports. */
static void order_pairs(const struct rails *rails, struct pair_table *table)
{
    struct pcie_route routes[MAX_RDMA_PORTS];
    for (size_t i = 0; rails->gpu[0] && i < table->own_count; i++)
        routes[i] = rails->measure_route(rails->gpu, table->own[i].nic);
    struct pairing pairing = {table->own,        rails->gpu[0] ? routes : NULL,
                              table->own_count,  table->peers,
                              table->peer_count, rails->spread};
    table->count = pairs_order(&pairing, table->pairs);
    table->by_rdma_cm = table->count == 0 && has_pair_for_rdma_cm(table);
    if (table->by_rdma_cm) {
        table->pairs[table->count++] = (struct port_pair){0};
    } else if (rails->only.own.nic[0]) {
        size_t index = find_pair(table, &rails->only);
        table->count = index < table->count;
        if (table->count)
            table->pairs[0] = table->pairs[index];
    }
}

/* Lists both ends' ports in a zeroed table, and orders their pairs. Fails if there are none. */
static int fill_table(const struct rails *rails, struct pair_table *table,
                      const struct transport *transport, int control, const struct port_list *peers,
                      struct muster_error *error)
{
    struct muster_error cause;
    if (transport->list_ports(rails->settings, control, table->own, &table->own_count, &cause) != 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "%s", cause.message);
    if (peers->count == 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "on the aggregator, %s", peers->problem);
    table->peer_count = peers->count;
    for (size_t i = 0; i < peers->count; i++) {
        text_escape_to_fit(table->peer_nics[i], sizeof table->peer_nics[i], peers->ports[i].nic);
        table->peers[i] = peers->ports[i];
        table->peers[i].nic = table->peer_nics[i];
    }
    order_pairs(rails, table);
    if (table->count == 0)
        return FAIL(error, MUSTER_E_DISCONNECTED,
                    "no RDMA port here has the link layer and IP version of one of the "
                    "aggregator's; see `muster doctor`");
    return 0;
}

/* Copies what is known of each resting pair to the same pair of a new table. */
static void carry_over_rests(struct pair_table *old, struct pair_table *table)
{
    for (size_t i = 0; i < old->count; i++) {
        if (!history_of(old, i)->failed_in)
            continue;
        struct pair_name name = name_of(old, i);
        size_t index = find_pair(table, &name);
        if (index < table->count)
            *history_of(table, index) = *history_of(old, i);
    }
}

int rails_list(struct rails *rails, const struct transport *transport, int control,
               const struct port_list *peers, struct muster_error *error)
{
    struct pair_table *table = calloc(1, sizeof *table);
    if (!table)
        return FAIL_MEMORY(error);
    int status = fill_table(rails, table, transport, control, peers, error);
    if (status != 0) {
        free(table);
        return status;
    }
    if (rails->table)
        carry_over_rests(rails->table, table);
    free(rails->table);
    rails->table = table;
    return 0;
}

void rails_set_gpu(struct rails *rails, const char *pci_address)
{
    snprintf(rails->gpu, sizeof rails->gpu, "%s", pci_address);
    if (rails->table)
        order_pairs(rails, rails->table);
}

/* Makes the pair at that index of the table the one in hand. */
static void take_pair(struct rails *rails, size_t index)
{
    struct pair_name name = name_of(rails->table, index);
    if (!pair_name_equal(&name, &rails->name))
        rails->breaks = 0;
    rails->has_pair = true;
    rails->pairs_taken++;
    rails->name = name;
    rails->port = rails->table->own[rails->table->pairs[index].own];
    rails->is_later_guess = rails->table->pairs[index].guess > 0;
}

/* The index of the first pair that has not failed, or the table's count. */
static size_t first_not_resting(struct pair_table *table)
{
    size_t index = 0;
    while (index < table->count && history_of(table, index)->failed_in)
        index++;
    return index;
}

/* The index of the quick round's next pair, or the table's count. */
static size_t next_quick_pair(const struct rails *rails)
{
    struct pair_table *table = rails->table;
    size_t index = first_not_resting(table);
    for (size_t i = 0; index == table->count && i < table->count; i++)
        if (history_of(table, i)->failed_in != rails->search && !history_of(table, i)->is_unfit)
            index = i;
    return index;
}

/* The index of the patient round's next pair, or the table's count. */
static size_t next_patient_pair(const struct rails *rails)
{
    struct pair_table *table = rails->table;
    for (size_t i = 0; rails->patient_tries < PATIENT_PAIRS && i < table->count; i++)
        if (history_of(table, i)->failed_in == rails->search && history_of(table, i)->was_silent)
            return i;
    return table->count;
}

/* The index of the first silent pair that is nearer the GPU than the one at `former`, or that. */
static size_t nearer_silent_pair(struct pair_table *table, size_t former)
{
    for (size_t i = 0; former < table->count && i < former; i++)
        if (history_of(table, i)->was_silent &&
            table->pairs[i].distance < table->pairs[former].distance)
            return i;
    return former;
}

/* Goes on with a search for a better pair than the former one. Returns the index of the next to
 * try, which in the end is the former's, or the table's count if there is none. */
static size_t next_better_pair(struct rails *rails, bool has_time)
{
    struct pair_table *table = rails->table;
    size_t former = rails->has_former ? find_pair(table, &rails->former) : table->count;
    size_t index = former;
    if (rails->round == ROUND_BETTER && has_time)
        index = MIN(first_not_resting(table), former);
    if (rails->round == ROUND_BETTER && rails->is_for_gpu && index == former) {
        index = nearer_silent_pair(table, former);
        rails->round = ROUND_NEAREST;
    }
    if (index == former)
        rails->round = ROUND_NONE;
    return index;
}

/* Takes the search's next pair in hand. Returns whether there is one. */
static bool take_next_pair(struct rails *rails, int64_t now)
{
    struct pair_table *table = rails->table;
    bool has_time = now < rails->round_ends_at;
    size_t index = table->count;
    if (rails->round == ROUND_BETTER || rails->round == ROUND_NEAREST) {
        index = next_better_pair(rails, has_time);
    } else if (rails->round == ROUND_QUICK) {
        index = has_time ? next_quick_pair(rails) : table->count;
        if (index == table->count)
            rails->round = ROUND_PATIENT;
    }
    if (rails->round == ROUND_PATIENT) {
        index = next_patient_pair(rails);
        rails->patient_tries++;
    }
    if (index == table->count) {
        rails_stop(rails);
        return false;
    }
    take_pair(rails, index);
    return true;
}

/* Begins a round, and takes its first pair in hand. Returns whether there is one. */
static bool begin_round(struct rails *rails, enum rails_round round, int64_t limit_ms, int64_t now)
{
    rails->round = round;
    rails->round_ends_at = now + limit_ms;
    rails->patient_tries = 0;
    return take_next_pair(rails, now);
}

bool rails_search(struct rails *rails, int64_t limit_ms, int64_t now)
{
    rails->search++;
    return begin_round(rails, ROUND_QUICK, limit_ms, now);
}

bool rails_search_better(struct rails *rails, bool for_gpu, int64_t limit_ms, int64_t now)
{
    struct pair_table *table = rails->table;
    size_t former = rails->has_pair ? find_pair(table, &rails->name) : table->count;
    if (first_not_resting(table) >= former &&
        (!for_gpu || nearer_silent_pair(table, former) == former))
        return false;
    rails->is_for_gpu = for_gpu;
    rails->search++;
    rails->former = rails->name;
    rails->has_former = rails->has_pair;
    return begin_round(rails, ROUND_BETTER, limit_ms, now);
}

/* Counts a break of the pair in hand, and returns whether it has had too many of late. */
static bool breaks_too_often(struct rails *rails, int64_t now)
{
    if (now - rails->first_break_at > BREAKS_COUNTED_MS)
        rails->breaks = 0;
    if (rails->breaks++ == 0)
        rails->first_break_at = now;
    return rails->breaks >= BREAKS_BEFORE_REST;
}

bool rails_on_failure(struct rails *rails, enum pair_failure failure, int64_t now)
{
    if (failure == PAIR_BROKE_IDLE || (failure == PAIR_BROKE && !breaks_too_often(rails, now)))
        return true;
    struct pair_table *table = rails->table;
    size_t index = find_pair(table, &rails->name);
    /* Under rdma_cm, a busy subnet manager makes a good path fail with an error. */
    bool was_silent = failure == PAIR_SILENT || (failure == PAIR_REFUSED && table->by_rdma_cm);
    if (index < table->count)
        *history_of(table, index) = (struct pair_history){
            /* Outside a search, this is the first failure of the next. */
            .failed_in = rails->search + (rails->round == ROUND_NONE),
            .was_silent = was_silent && rails->round != ROUND_PATIENT,
            .is_unfit = failure == PAIR_BROKE || failure == PAIR_REJECTED,
        };
    if (rails->round != ROUND_NONE)
        return take_next_pair(rails, now);
    rails_stop(rails);
    return true;
}

void rails_on_link_up(struct rails *rails)
{
    size_t index = find_pair(rails->table, &rails->name);
    if (index < rails->table->count)
        *history_of(rails->table, index) = (struct pair_history){0};
    rails->round = ROUND_NONE;
}

bool rails_is_unfit(const struct rails *rails, const struct pair_name *name)
{
    size_t index = find_pair(rails->table, name);
    return index < rails->table->count && history_of(rails->table, index)->is_unfit;
}

void rails_stop(struct rails *rails)
{
    rails->has_pair = false;
    rails->round = ROUND_NONE;
}

void rails_end_rests(struct rails *rails)
{
    for (size_t i = 0; rails->table && i < rails->table->count; i++)
        *history_of(rails->table, i) = (struct pair_history){0};
}

int64_t rails_proof_interval_ms(const struct rails *rails)
{
    if (rails->round == ROUND_NONE)
        return REDIAL_INTERVAL_MS;
    if (rails->round == ROUND_NEAREST)
        return NEAREST_INTERVAL_MS;
    if (rails->round == ROUND_PATIENT)
        return PATIENT_INTERVAL_MS;
    if (rails->pairs_taken == 1 && rails->table->count > 1) /* a lone pair's next try is patient */
        return FIRST_PROOF_INTERVAL_MS;
    return rails->port.kind == PORT_INFINIBAND && rails->is_later_guess ? LATER_GUESS_INTERVAL_MS
                                                                        : QUICK_INTERVAL_MS;
}

void rails_free(struct rails *rails)
{
    free(rails->table);
    rails->table = NULL;
    rails_stop(rails);
}
