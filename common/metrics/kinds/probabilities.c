/* Metrics of predicted probabilities: of class 1, or of each class. */
#include <float.h>

#include "common/compute/budget.h"
#include "common/metrics/engine/scan.h"

static bool has_logits(const struct block *block)
{
    return scoring_flag(block->scoring, ARG_LOGITS);
}

static int check_inputs(const struct block *block, struct muster_error *error)
{
    size_t width = block->scoring->width;
    for (size_t i = 0; !has_logits(block) && i < block->count * width; i++)
        if (block->predictions[i] < 0 || block->predictions[i] > 1)
            return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, i / width,
                                  "holds %.10g, which is not a probability; for logits, give "
                                  "logits=true",
                                  block->predictions[i]);
    return block_check_labels(block, MAX(width, 2), error);
}

static size_t likeliest(const double *scores, size_t classes)
{
    size_t best = 0;
    for (size_t i = 1; i < classes; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Equal infinities are equally likely. */
static double excess(double logit, double highest)
{
    return logit == highest ? 0 : logit - highest;
}

/* The sum of exp(logit - highest) over all classes but the likeliest, whose term is 1. */
static double rivals_of(const double *logits, size_t classes, size_t best)
{
    double rivals = 0;
    for (size_t i = 0; i < classes; i++)
        rivals += i == best ? 0 : exp(excess(logits[i], logits[best]));
    return rivals;
}

static double loss_of_logits(const double *logits, size_t classes, size_t label)
{
    size_t best = likeliest(logits, classes);
    return log1p(rivals_of(logits, classes, best)) - excess(logits[label], logits[best]);
}

static double loss_of(const struct block *block, size_t sample)
{
    size_t width = block->scoring->width;
    size_t label = (size_t)block->truth[sample];
    const double *scores = block->predictions + sample * width;
    if (has_logits(block))
        return width > 1 ? loss_of_logits(scores, width, label)
                         : loss_of_logits((double[]){0, *scores}, 2, label);
    double likelihood = width > 1 ? scores[label] : label ? *scores : 1 - *scores;
    return -log(fmin(fmax(likelihood, DBL_EPSILON), 1 - DBL_EPSILON));
}

/* Replaces a sample's logits, if that is what they are. */
static const double *probabilities_of(struct block *block, size_t sample)
{
    size_t width = block->scoring->width;
    double *scores = block->predictions + sample * width;
    if (has_logits(block) && width == 1) {
        *scores = 1 / (1 + exp(-*scores));
    } else if (has_logits(block)) {
        double highest = scores[likeliest(scores, width)];
        double total = 0;
        for (size_t i = 0; i < width; i++)
            total += scores[i] = exp(excess(scores[i], highest));
        for (size_t i = 0; i < width; i++)
            scores[i] /= total;
    }
    return scores;
}

static int add_losses(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    TRY(check_inputs(block, error));
    for (size_t i = 0; i < block->count; i++)
        block_add(block, i, loss_of(block, i));
    return 0;
}

static int log_loss(struct scoring *scoring, struct muster_error *error)
{
    double loss;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_losses, NULL, &loss, error));
    return report_value(scoring, loss, error);
}

static int add_squares(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t width = block->scoring->width;
    TRY(check_inputs(block, error));
    for (size_t i = 0; i < block->count; i++) {
        const double *probabilities = probabilities_of(block, i);
        double squares = 0;
        for (size_t j = 0; j < width; j++) {
            double miss = probabilities[j] - (block->truth[i] == (double)(width == 1 ? 1 : j));
            squares += miss * miss;
        }
        /* Two classes give the same value whether one probability is pushed or both. */
        block_add(block, i, width == 2 ? squares / 2 : squares);
    }
    return 0;
}

static int brier(struct scoring *scoring, struct muster_error *error)
{
    double score;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_squares, NULL, &score, error));
    return report_value(scoring, score, error);
}

/* Each bin sums confidence less outcome. The total weight follows the bins. */
static int add_to_bins(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t width = block->scoring->width;
    size_t bins = (size_t)scoring_option(block->scoring, ARG_BINS);
    TRY(check_inputs(block, error));
    for (size_t i = 0; i < block->count; i++) {
        size_t best = likeliest(block->predictions + i * width, width);
        double confidence = probabilities_of(block, i)[best];
        bool came_true = block->truth[i] == (double)(width == 1 ? 1 : best);
        size_t bin = MIN((size_t)(confidence * (double)bins), bins - 1);
        sum_add(&block->sums[bin], block_weight(block, i) * (confidence - came_true));
        sum_add(&block->sums[bins], block_weight(block, i));
    }
    return 0;
}

/* Sums `count` weighted terms and then their total weight, and adds up `measure` of their shares.
 */
static int scan_shares(struct scoring *scoring, unsigned reading, block_body *body, size_t count,
                       double (*measure)(double), double *out, struct muster_error *error)
{
    scoring->classes = count;
    double *totals = budget_alloc_for((count + 1) * sizeof *totals, "tallies", error);
    if (!totals)
        return MUSTER_E_NO_MEMORY;
    int status = scan_sums(scoring, reading, body, NULL, count + 1, totals, error);
    *out = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        *out += measure(totals[i] / totals[count]);
    budget_free(totals);
    return status;
}

static int ece(struct scoring *scoring, struct muster_error *error)
{
    size_t bins = (size_t)scoring_option(scoring, ARG_BINS);
    double gap;
    TRY(scan_shares(scoring, READ_PREDICTIONS, add_to_bins, bins, fabs, &gap, error));
    return report_value(scoring, gap, error);
}

/* The labels have been checked. */
static int add_labels(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    (void)error;
    for (size_t i = 0; i < block->count; i++) {
        sum_add(&block->sums[(size_t)block->truth[i]], block_weight(block, i));
        sum_add(&block->sums[block->scoring->classes], block_weight(block, i));
    }
    return 0;
}

static double entropy_term(double share)
{
    return share > 0 ? -share * log(share) : 0;
}

static int normalized_entropy(struct scoring *scoring, struct muster_error *error)
{
    double loss;
    double entropy;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_losses, NULL, &loss, error));
    TRY(scan_shares(scoring, READ_TRUTH, add_labels, MAX(scoring->width, 2), entropy_term, &entropy,
                    error));
    if (entropy == 0)
        return report_undefined(scoring, "every label is the same", error);
    return report_value(scoring, loss / entropy, error);
}

#define PROBABILITY_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(LOGITS))

const struct metric_kind log_loss_metric = {
    "log_loss", {"probability", "label"}, log_loss, PROBABILITY_ARGS};
const struct metric_kind brier_metric = {
    "brier", {"probability", "label"}, brier, PROBABILITY_ARGS};
const struct metric_kind ece_metric = {
    "ece", {"probability", "label"}, ece, PROBABILITY_ARGS | ARG(BINS)};
const struct metric_kind normalized_entropy_metric = {
    "normalized_entropy", {"probability", "label"}, normalized_entropy, PROBABILITY_ARGS};
