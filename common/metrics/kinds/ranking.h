/* Sorted scores, for the metrics that move a threshold along them. Each class has two lists that
 * are sorted apart: the scores of its negative samples, and of its positive ones. So no label is
 * stored, and an unweighted f32 score takes 4 bytes, and at most 4 more while it is sorted. With
 * multilabel input, each label is a class. */
#ifndef COMMON_METRICS_KINDS_RANKING_H
#define COMMON_METRICS_KINDS_RANKING_H

#include "common/compute/sort.h"
#include "common/metrics/engine/keys.h"
#include "common/metrics/engine/scoring.h"
#include "common/metrics/engine/sum.h"

#define RANKING_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(MULTILABEL) | ARG(RANKING_LOGITS))

/* The type of a ranking's items. */
enum ranking_form {
    RANKING_NARROW, /* uint32_t keys */
    RANKING_WIDE,   /* uint64_t keys */
    RANKING_PACKED, /* uint64_t: a narrow key above a weight that fits a float */
    RANKING_KEYED,  /* struct keyed: a key, and a weight as a double */
};

/* A sample's label for one class against the rest. */
enum label { NEGATIVE, POSITIVE, LABELS };

struct ranking {
    enum ranking_form form;
    uint32_t type;     /* of the scores */
    bool has_log_odds; /* each score stands for the probability that is its sigmoid */
    size_t class_count;
    void *items;
    size_t starts[]; /* of each class's negatives and then its positives; last, the total */
};

/* Sets `*out` to the scores, sorted, with each class's negatives and positives apart. A
 * `class_count` of 1 pools all classes, and with no label column every score is a negative. They
 * belong to the cache that metrics share: unless it has them already, they are built and replace
 * what it held. Fails if class scores may be logits, and the expression does not say. */
int ranking_get(struct scoring *scoring, size_t class_count, const struct ranking **out,
                struct muster_error *error);

/* Allocates the ranking's array of scores, and fills it with each class's negatives and then its
 * positives, as yet unsorted. It is in partition.c. */
int ranking_partition(struct ranking *ranking, struct scoring *scoring, struct muster_error *error);

/* Whether the metric ranks the softmax of its class scores, and not the scores as pushed. */
static inline bool ranks_softmax(const struct scoring *scoring)
{
    return scoring->width > 1 && scoring_flag(scoring, ARG_RANKING_LOGITS);
}

/* The bytes that one score takes in the ranking, with its weight if it has one. */
static inline size_t ranking_item_size(const struct ranking *ranking)
{
    if (ranking->form == RANKING_KEYED)
        return sizeof(struct keyed);
    return ranking->form == RANKING_NARROW ? sizeof(uint32_t) : sizeof(uint64_t);
}

/* The sort key of the score at that position. */
static inline uint64_t ranking_key(const struct ranking *ranking, size_t position)
{
    if (ranking->form == RANKING_NARROW)
        return ((const uint32_t *)ranking->items)[position];
    if (ranking->form == RANKING_KEYED)
        return ((const struct keyed *)ranking->items)[position].key;
    return ((const uint64_t *)ranking->items)[position] >>
           (ranking->form == RANKING_PACKED ? 32 : 0);
}

static inline bool ranking_is_weighted(const struct ranking *ranking)
{
    return ranking->form >= RANKING_PACKED;
}

/* The weight of the score at that position; 1 if there are no weights. */
double ranking_weight(const struct ranking *ranking, size_t position);

/* Lowers a threshold through one class's distinct scores, from the highest. */
struct sweep {
    uint64_t key;               /* the threshold */
    double total[LABELS];       /* the weight of all negatives, and of all positives */
    double at_or_above[LABELS]; /* at or above the threshold: the false and the true positives */
    double tied[LABELS];        /* exactly at the threshold */

    const struct ranking *ranking;
    const size_t *starts;
    size_t ends[LABELS];
    struct sum sums[LABELS];
};

/* Returns an iterator that lowers a decision threshold through one class's sorted scores, and
 * counts true and false positives as it goes. The threshold starts above every score. */
struct sweep sweep_start(const struct ranking *ranking, size_t class_index);

/* Lowers the decision threshold to the next distinct score, updates the true and false positives,
 * and returns true. After the lowest score, it returns false and changes nothing. */
bool sweep_next(struct sweep *sweep);

/* The score that a sort key stands for; with logits=true, the probability. */
static inline double ranking_score(const struct ranking *ranking, uint64_t key)
{
    double score = key_to_double(ranking->type, key);
    return ranking->has_log_odds ? 1 / (1 + exp(-score)) : score;
}

/* The sweep's current threshold, as a score. */
static inline double sweep_threshold(const struct sweep *sweep)
{
    return ranking_score(sweep->ranking, sweep->key);
}

/* At the current decision threshold: the false positive rate if `label` is NEGATIVE, or the true
 * positive rate if it is POSITIVE. */
static inline double sweep_rate(const struct sweep *sweep, enum label label)
{
    return sweep->at_or_above[label] / sweep->total[label];
}

/* The precision when scores at or above the sweep's threshold are predicted positive. */
static inline double sweep_precision(const struct sweep *sweep)
{
    return sweep->at_or_above[POSITIVE] /
           (sweep->at_or_above[POSITIVE] + sweep->at_or_above[NEGATIVE]);
}

/* A message that says why a curve of these scores is undefined: there are no positives, or
 * `needs_negatives` is set and there are no negatives. NULL if it is defined. */
const char *sweep_why_undefined(const struct sweep *sweep, bool needs_negatives);

#endif
