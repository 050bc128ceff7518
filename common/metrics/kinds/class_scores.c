#include "common/metrics/kinds/class_scores.h"

bool is_total_probability(const struct scoring *scoring, double total)
{
    /* A column of any type may hold numbers that were once rounded to bf16, each by up to 2^-8 of
     * itself. A bf16 column may have been computed in that type too. f16 loses up to 2^-25 of each
     * small probability. */
    double rounding = scoring_field(scoring, ARG_PREDICTION)->type == MUSTER_BF16 ? 0.02 : 0.005;
    return fabs(total - 1) <= rounding + (double)scoring->width * 0x1p-25;
}

/* Fails unless each sample in a block holds probabilities that sum to 1, or their logarithms if the
 * bool at `logarithms` is true. */
static int check_normalised(struct block *block, void *logarithms, struct muster_error *error)
{
    size_t width = block->scoring->width;
    for (size_t i = 0; i < block->count; i++) {
        const double *scores = block->predictions + i * width;
        double total = 0;
        for (size_t j = 0; j < width; j++)
            total += *(bool *)logarithms ? exp(scores[j]) : scores[j] < 0 ? NAN : scores[j];
        if (!is_total_probability(block->scoring, total))
            return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, i,
                                  "has class scores that are not probabilities with a sum of 1; "
                                  "give logits=true to rank their softmax, or logits=false to rank "
                                  "them as they are");
    }
    return 0;
}

int class_scores_check_normalised(struct scoring *scoring, struct muster_error *error)
{
    struct muster_error failure = {0};
    if (scan(scoring, READ_PREDICTIONS, check_normalised, &(bool){true}, &failure) == 0)
        return 0;
    return scan(scoring, READ_PREDICTIONS, check_normalised, &(bool){false}, error);
}

/* The sum of exp(logit - `second`) over all classes but `best`, where `second` is the highest of
 * those logits. It adds in fixed point, so that samples whose other classes have the same logits in
 * another order tie exactly. */
static double sum_exp_below_best(const double *logits, size_t classes, size_t best, double second)
{
    int64_t high = 0;
    int64_t low = 0;
    for (size_t i = 0; i < classes; i++) {
        double term = i == best ? 0 : exp(shifted_logit(logits[i], second)) * 0x1p40;
        high += (int64_t)term;
        low += (int64_t)((term - (double)(int64_t)term) * 0x1p40);
    }
    return (double)high * 0x1p-40 + (double)low * 0x1p-80;
}

void logits_to_log_odds(double *logits, size_t classes)
{
    size_t best = argmax(logits, classes);
    double highest = logits[best];
    double second = -INFINITY;
    for (size_t i = 0; i < classes; i++)
        second = i == best ? second : MAX(second, logits[i]);
    double below_best = sum_exp_below_best(logits, classes, best, second);
    double scale = exp(shifted_logit(second, highest));
    for (size_t i = 0; i < classes; i++) {
        if (i == best) {
            logits[i] = -shifted_logit(second, highest) - log(below_best);
        } else {
            double others = 1 + (below_best - exp(shifted_logit(logits[i], second))) * scale;
            logits[i] = shifted_logit(logits[i], highest) - log(others);
        }
    }
}
