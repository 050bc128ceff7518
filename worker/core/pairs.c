#include "worker/core/pairs.h"

#include <stdlib.h>

enum {
    SUBNET_PREFIX_BITS = 64, /* of an InfiniBand GID */
    MAPPED_IPV4_BITS = 96,   /* that come before the address in a GID */
    LIKELY_GUESSES = 2,
};

/* Whether two GIDs agree in their first `bits` bits. */
static bool share_prefix(const uint8_t *a, const uint8_t *b, int bits)
{
    for (int bit = 0; bit < MIN(bits, 8 * GID_BYTES); bit++)
        if ((a[bit / 8] ^ b[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

static bool is_ipv4(const uint8_t *gid)
{
    static const uint8_t mapped[GID_BYTES] = {[10] = 0xFF, 0xFF};
    return share_prefix(gid, mapped, MAPPED_IPV4_BITS);
}

static enum reach guess_reach(const struct rdma_port *own, const struct listed_port *peer)
{
    if (own->kind != peer->kind || own->uses_rdma_cm || peer->uses_rdma_cm ||
        is_ipv4(own->gid) != is_ipv4(peer->gid))
        return REACH_NONE;
    if (own->kind == PORT_ROCE && own->address.size == 0)
        return REACH_UNADDRESSED;
    int bits = SUBNET_PREFIX_BITS;
    if (own->kind == PORT_ROCE)
        bits = own->prefix_bits + (is_ipv4(own->gid) ? MAPPED_IPV4_BITS : 0);
    return share_prefix(own->gid, peer->gid, bits) ? REACH_SAME_SUBNET : REACH_ROUTED;
}

/* The pair of those two ports, with what can be said of it alone. */
static struct port_pair make_pair(const struct pairing *pairing, size_t own, size_t peer)
{
    struct pcie_route route =
        pairing->routes ? pairing->routes[own] : (struct pcie_route){DISTANCE_UNKNOWN};
    return (struct port_pair){
        .own = (uint8_t)own,
        .peer = (uint8_t)peer,
        .distance = route.distance,
        .reach = guess_reach(&pairing->own[own], &pairing->peers[peer]),
        .rate_gbps = MIN(pairing->own[own].rate_gbps, pairing->peers[peer].rate_gbps),
        .hops = route.hops,
    };
}

/* Whether two pairs have the same reach and rate. */
static bool are_alike(struct port_pair a, struct port_pair b)
{
    return a.reach == b.reach && a.rate_gbps == b.rate_gbps;
}

/* Where a port lies among the ports of its end that would do as well in a pair. */
struct place {
    size_t index, count;
};

/* Returns the place of the pair's own port among the own ports that are alike to its peer. */
static struct place own_place(const struct pairing *pairing, struct port_pair pair)
{
    struct place place = {0};
    for (size_t own = 0; own < pairing->own_count; own++) {
        bool counts = are_alike(pair, make_pair(pairing, own, pair.peer));
        place.index += counts && own < pair.own;
        place.count += counts;
    }
    return place;
}

/* Returns the pair's `guess`. On a network of rails a port reaches only its counterpart, which has
 * its place or its name. Taking the counterpart spreads workers over the aggregator as they are
 * spread over their own ports, if those divide evenly; otherwise `spread` picks the first guess. */
static size_t rank_among_partners(const struct pairing *pairing, struct port_pair pair)
{
    const struct rdma_port *own = &pairing->own[pair.own];
    struct place place = {0};
    size_t namesake = SIZE_MAX;
    for (size_t i = 0; i < pairing->peer_count; i++) {
        const struct listed_port *peer = &pairing->peers[i];
        if (i == pair.peer)
            place.index = place.count;
        else if (!are_alike(pair, make_pair(pairing, pair.own, i)))
            continue;
        if (strcmp(peer->nic, own->nic) == 0 && peer->number == own->number)
            namesake = place.count;
        place.count++;
    }
    if (place.count < 2)
        return 0;
    struct place counterpart = own_place(pairing, pair);
    size_t first = counterpart.count % place.count ? pairing->spread : counterpart.index;
    size_t guesses[3 + MAX_RDMA_PORTS] = {first % place.count, namesake,
                                          counterpart.index % place.count};
    for (size_t i = 0; i < place.count; i++)
        guesses[3 + i] = (pairing->spread + i) % place.count;
    bool is_guessed[MAX_RDMA_PORTS] = {0};
    size_t rank = 0;
    for (const size_t *guess = guesses; *guess != place.index; guess++) {
        if (*guess != SIZE_MAX && !is_guessed[*guess]) {
            is_guessed[*guess] = true;
            rank++;
        }
    }
    return rank;
}

/* Sets `is_unlikely`. The ports nearest the GPU try all their likeliest partners before a farther
 * port has a turn, since only they may read the GPU's memory. */
static void mark_unlikely_pairs(struct port_pair *pairs, size_t count)
{
    enum distance nearest = DISTANCE_UNKNOWN;
    bool shares_subnet[MAX_RDMA_PORTS] = {0};
    for (const struct port_pair *pair = pairs; pair < pairs + count; pair++) {
        nearest = MIN(nearest, pair->distance);
        shares_subnet[pair->own] |= pair->reach == REACH_SAME_SUBNET;
    }
    for (struct port_pair *pair = pairs; pair < pairs + count; pair++)
        pair->is_unlikely = (pair->reach != REACH_SAME_SUBNET && shares_subnet[pair->own]) ||
                            (pair->guess >= LIKELY_GUESSES && pair->distance != nearest);
}

/* Negative if `a` is the better pair, positive if `b` is, and 0 if they are equally good. */
static int compare_merit(const struct port_pair *a, const struct port_pair *b)
{
    const int64_t differences[] = {
        a->is_unlikely - b->is_unlikely,
        (int64_t)a->distance - b->distance,
        (int64_t)a->reach - b->reach,
        (int64_t)b->rate_gbps - a->rate_gbps,
        a->guess - b->guess,
        a->hops - b->hops,
    };
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static int compare_pairs(const void *left, const void *right)
{
    const struct port_pair *a = left, *b = right;
    int order = compare_merit(a, b);
    return order ? order : a->own - b->own;
}

/* Rotates each run of equally good pairs, in which no own port comes twice, by `spread`. */
static void spread_over_equals(struct port_pair *pairs, size_t count, uint32_t spread)
{
    for (size_t start = 0, length; start < count; start += length) {
        struct port_pair run[MAX_RDMA_PORTS] = {pairs[start]};
        for (length = 1; start + length < count && !compare_merit(run, &pairs[start + length]);
             length++)
            run[length] = pairs[start + length];
        for (size_t i = 0; i < length; i++)
            pairs[start + i] = run[(spread + i) % length];
    }
}

uint32_t pairs_spread_of(const struct hello *hello)
{
    uint16_t first = 0;
    if (hello->world_size == 1) /* its launch may have no identity, or share one with others */
        memcpy(&first, &hello->session, sizeof first);
    else
        for (const char *letter = hello->launch; letter && *letter; letter++)
            first = (uint16_t)(31 * first + (uint8_t)*letter);
    return first + hello->rank;
}

size_t pairs_order(const struct pairing *pairing, struct port_pair *out)
{
    size_t count = 0;
    for (size_t own = 0; own < pairing->own_count; own++) {
        for (size_t peer = 0; peer < pairing->peer_count; peer++) {
            struct port_pair pair = make_pair(pairing, own, peer);
            if (pair.reach == REACH_NONE)
                continue;
            pair.guess = (uint8_t)rank_among_partners(pairing, pair);
            out[count++] = pair;
        }
    }
    mark_unlikely_pairs(out, count);
    qsort(out, count, sizeof *out, compare_pairs);
    spread_over_equals(out, count, pairing->spread);
    return count;
}
