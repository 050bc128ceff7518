/* Scores in order, for the metrics that move a threshold along them.
 *
 * Each class, or label, has a lane, and a lane has two sides that are sorted apart: the scores of
 * its negative samples, and of its positive ones. So no label is stored, and an unweighted f32
 * score takes 4 bytes, and at most 4 more while its side is sorted. */
#ifndef COMMON_METRICS_KINDS_RANKING_H
#define COMMON_METRICS_KINDS_RANKING_H

#include "common/compute/sort.h"
#include "common/metrics/engine/keys.h"
#include "common/metrics/engine/scoring.h"
#include "common/metrics/engine/sum.h"

enum ranking_form {
    RANKING_NARROW, /* uint32_t keys */
    RANKING_WIDE,   /* uint64_t keys */
    RANKING_PACKED, /* uint64_t: a narrow key above a weight that fits a float */
    RANKING_KEYED,  /* struct keyed: a key, and a weight as a double */
};

enum side { NEGATIVE, POSITIVE, SIDES };

struct ranking {
    enum ranking_form form;
    uint32_t type; /* of the scores */
    size_t lanes;
    void *items;
    size_t starts[]; /* of each lane's sides, then the total */
};

/* The memo owns the result. With one lane, all classes or labels are pooled in it. A call that has
 * no truth column gets all of its values on the negative side. */
int ranking_get(struct scoring *scoring, size_t lanes, const struct ranking **out,
                struct muster_error *error);

/* dealing.c: a step of ranking_get. Takes room for the items, and puts each sample on its side. */
int ranking_deal(struct ranking *ranking, struct scoring *scoring, struct muster_error *error);

static inline size_t ranking_item_size(const struct ranking *ranking)
{
    if (ranking->form == RANKING_KEYED)
        return sizeof(struct keyed);
    return ranking->form == RANKING_NARROW ? sizeof(uint32_t) : sizeof(uint64_t);
}

static inline uint64_t ranking_key(const struct ranking *ranking, size_t place)
{
    if (ranking->form == RANKING_NARROW)
        return ((const uint32_t *)ranking->items)[place];
    if (ranking->form == RANKING_KEYED)
        return ((const struct keyed *)ranking->items)[place].key;
    return ((const uint64_t *)ranking->items)[place] >> (ranking->form == RANKING_PACKED ? 32 : 0);
}

static inline bool ranking_is_weighted(const struct ranking *ranking)
{
    return ranking->form >= RANKING_PACKED;
}

double ranking_weight(const struct ranking *ranking, size_t place);

/* Lowers a threshold through a lane's distinct scores. */
struct sweep {
    uint64_t key;          /* the threshold */
    double total[SIDES];   /* the weight of each side */
    double reached[SIDES]; /* at or above the threshold: the false and the true positives */
    double gained[SIDES];  /* exactly at it */

    const struct ranking *ranking;
    const size_t *starts;
    size_t ends[SIDES];
    struct sum sums[SIDES];
};

/* It starts above every score. */
struct sweep sweep_start(const struct ranking *ranking, size_t lane);

/* Returns false, and changes nothing, after the lowest score. */
bool sweep_next(struct sweep *sweep);

static inline double sweep_threshold(const struct sweep *sweep)
{
    return key_to_double(sweep->ranking->type, sweep->key);
}

/* The false or the true positive rate. */
static inline double sweep_rate(const struct sweep *sweep, enum side side)
{
    return sweep->reached[side] / sweep->total[side];
}

static inline double sweep_precision(const struct sweep *sweep)
{
    return sweep->reached[POSITIVE] / (sweep->reached[POSITIVE] + sweep->reached[NEGATIVE]);
}

/* Why a lane has no value, if it lacks positives, or negatives that it needs; else NULL. */
const char *sweep_lack(const struct sweep *sweep, bool needs_negatives);

#endif
