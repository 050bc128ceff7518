/* Metrics of predicted probabilities: of class 1, or of each class. */
#include <float.h>

#include "common/compute/budget.h"
#include "common/metrics/kinds/class_scores.h"

/* Whether the predictions are logits and not probabilities. */
static bool has_logits(const struct block *block)
{
    return scoring_flag(block->scoring, ARG_LOGITS);
}

/* Fails unless one sample's predictions are from 0 to 1 and, if there is one for each class, sum to
 * 1. */
static int check_probabilities(const struct block *block, size_t sample, struct muster_error *error)
{
    const struct scoring *scoring = block->scoring;
    const double *probabilities = block->predictions + sample * scoring->width;
    double total = 0;
    for (size_t i = 0; i < scoring->width; i++) {
        if (probabilities[i] < 0 || probabilities[i] > 1)
            return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, sample,
                                  "holds %.10g, which is not a probability; for logits, give "
                                  "logits=true",
                                  probabilities[i]);
        total += probabilities[i];
    }
    if (scoring->width == 1 || is_total_probability(scoring, total) || scoring->call->from_format_1)
        return 0;
    return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, sample,
                          "has probabilities that sum to %.6g, and not to 1; push a softmax over "
                          "the classes, or push logits and give logits=true",
                          total);
}

/* Fails if one of the block's labels is not a valid class, or if the predictions are neither
 * probabilities nor said to be logits. */
static int check_probabilities_and_labels(const struct block *block, struct muster_error *error)
{
    for (size_t i = 0; !has_logits(block) && i < block->count; i++)
        TRY(check_probabilities(block, i, error));
    return block_check_labels(block, MAX(block->scoring->width, 2), error);
}

/* The sum of exp(logit - highest) over all classes but `best`, which has the highest logit and a
 * term of 1. */
static double sum_exp_of_others(const double *logits, size_t classes, size_t best)
{
    double total = 0;
    for (size_t i = 0; i < classes; i++)
        total += i == best ? 0 : exp(shifted_logit(logits[i], logits[best]));
    return total;
}

/* Minus the log of the softmax probability of `label`, computed without overflow. */
static double cross_entropy_of_logits(const double *logits, size_t classes, size_t label)
{
    size_t best = argmax(logits, classes);
    return log1p(sum_exp_of_others(logits, classes, best)) -
           shifted_logit(logits[label], logits[best]);
}

/* How far from 0 and 1 a log loss keeps probabilities: the epsilon of their type, as in
 * scikit-learn, which gets bf16 as f32. */
static double clipping_margin(const struct scoring *scoring)
{
    uint32_t type = scoring_field(scoring, ARG_PREDICTION)->type;
    if (!type_is_float(type) || type == MUSTER_F64 || scoring->call->from_format_1)
        return DBL_EPSILON;
    return type == MUSTER_F16 ? 0x1p-10 : FLT_EPSILON;
}

/* One sample's log loss. A probability is clipped to `margin` away from 0 and 1. */
static double sample_log_loss(const struct block *block, size_t sample, double margin)
{
    size_t width = block->scoring->width;
    size_t label = (size_t)block->truth[sample];
    const double *scores = block->predictions + sample * width;
    if (has_logits(block))
        return width > 1 ? cross_entropy_of_logits(scores, width, label)
                         : cross_entropy_of_logits((double[]){0, *scores}, 2, label);
    double likelihood = width > 1 ? scores[label] : label ? *scores : 1 - *scores;
    return -log(fmin(fmax(likelihood, margin), 1 - margin));
}

/* Returns the predicted probabilities of one sample in the block. Logits are converted in place, by
 * sigmoid or softmax, so call it only once for each sample. */
static const double *sample_probabilities(struct block *block, size_t sample)
{
    size_t width = block->scoring->width;
    double *scores = block->predictions + sample * width;
    if (has_logits(block) && width == 1) {
        *scores = 1 / (1 + exp(-*scores));
    } else if (has_logits(block)) {
        double highest = scores[argmax(scores, width)];
        double total = 0;
        for (size_t i = 0; i < width; i++)
            total += scores[i] = exp(shifted_logit(scores[i], highest));
        for (size_t i = 0; i < width; i++)
            scores[i] /= total;
    }
    return scores;
}

/* Adds the log loss of each sample in a block to the running weighted mean. Fails on an invalid
 * label or probability. */
static int add_log_losses(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    TRY(check_probabilities_and_labels(block, error));
    double margin = clipping_margin(block->scoring);
    for (size_t i = 0; i < block->count; i++)
        block_add(block, i, sample_log_loss(block, i, margin));
    return 0;
}

/* Reports the mean of minus the log of the probability given to the label. */
static int log_loss(struct scoring *scoring, struct muster_error *error)
{
    double loss;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_log_losses, NULL, &loss, error));
    return report_value(scoring, loss, error);
}

/* Adds each sample's Brier score to the running weighted mean: the sum of its probabilities'
 * squared errors, halved if it has two. Fails on an invalid label or probability. */
static int add_brier_scores(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t width = block->scoring->width;
    TRY(check_probabilities_and_labels(block, error));
    for (size_t i = 0; i < block->count; i++) {
        const double *probabilities = sample_probabilities(block, i);
        double squares = 0;
        for (size_t j = 0; j < width; j++) {
            double residual = probabilities[j] - (block->truth[i] == (double)(width == 1 ? 1 : j));
            squares += residual * residual;
        }
        /* Two classes give the same value whether one probability is pushed or both. */
        block_add(block, i, width == 2 ? squares / 2 : squares);
    }
    return 0;
}

/* Reports the Brier score, the mean squared error of the probabilities. */
static int brier(struct scoring *scoring, struct muster_error *error)
{
    double score;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_brier_scores, NULL, &score, error));
    return report_value(scoring, score, error);
}

/* Adds a block of samples to the sums for expected calibration error. Each adds weight *
 * (confidence - correct), where correct is 1 or 0, to the sum of its confidence bin, and its weight
 * to one more sum after the bins. */
static int add_to_calibration_bins(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t width = block->scoring->width;
    size_t bins = (size_t)scoring_option(block->scoring, ARG_BINS);
    bool of_highest = scoring_has(block->scoring, ARG_CONFIDENCE)
                          ? scoring_flag(block->scoring, ARG_CONFIDENCE)
                          : width > 1;
    TRY(check_probabilities_and_labels(block, error));
    for (size_t i = 0; i < block->count; i++) {
        size_t chosen = of_highest && width > 1 ? argmax(block->predictions + i * width, width) : 1;
        double confidence = sample_probabilities(block, i)[width > 1 ? chosen : 0];
        if (of_highest && width == 1 && confidence <= 0.5) {
            chosen = 0;
            confidence = 1 - confidence;
        }
        bool correct = block->truth[i] == (double)chosen;
        size_t bin = MIN((size_t)(confidence * (double)bins), bins - 1);
        sum_add(&block->sums[bin], block_weight(block, i) * (confidence - correct));
        sum_add(&block->sums[bins], block_weight(block, i));
    }
    return 0;
}

/* Calls `body` on each block of rows, loaded as the READ_ flags in `reads` ask, to add up `count`
 * sums and then a total weight. Sets `*out` to the sum of measure(sum / total weight) over those
 * sums, as an entropy needs. It also records `count` as the metric's number of classes. */
static int scan_fractions(struct scoring *scoring, unsigned reads, block_body *body, size_t count,
                          double (*measure)(double), double *out, struct muster_error *error)
{
    scoring->classes = count;
    double *totals = budget_alloc_for((count + 1) * sizeof *totals, "tallies", error);
    if (!totals)
        return MUSTER_E_NO_MEMORY;
    int status = scan_sums(scoring, reads, body, NULL, count + 1, totals, error);
    *out = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        *out += measure(totals[i] / totals[count]);
    budget_free(totals);
    return status;
}

/* Reports the expected calibration error, over bins of equal width. */
static int ece(struct scoring *scoring, struct muster_error *error)
{
    if (scoring->width == 2 && !scoring_has(scoring, ARG_CONFIDENCE) &&
        !scoring->call->from_format_1)
        return FAIL(
            error, MUSTER_E_INVALID,
            "column \"%s\" has scores for two classes; give confidence=class_1 for the calibration "
            "of class 1, or confidence=highest for that of the predicted class",
            scoring_field(scoring, ARG_PREDICTION)->name);
    size_t bins = (size_t)scoring_option(scoring, ARG_BINS);
    double gap;
    TRY(scan_fractions(scoring, READ_PREDICTIONS, add_to_calibration_bins, bins, fabs, &gap,
                       error));
    return report_value(scoring, gap, error);
}

/* Totals the weight of each class over a block of samples, in the block's sums, with the weight of
 * all classes in one more sum after those. The labels must already have been checked. Returns 0. */
static int add_label_weights(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    (void)error;
    for (size_t i = 0; i < block->count; i++) {
        sum_add(&block->sums[(size_t)block->truth[i]], block_weight(block, i));
        sum_add(&block->sums[block->scoring->classes], block_weight(block, i));
    }
    return 0;
}

/* -p log p, which is 0 for a probability of 0. */
static double entropy_term(double probability)
{
    return probability > 0 ? -probability * log(probability) : 0;
}

/* Reports the log loss, divided by the entropy of the labels. */
static int normalized_entropy(struct scoring *scoring, struct muster_error *error)
{
    double loss;
    double entropy;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_log_losses, NULL, &loss, error));
    TRY(scan_fractions(scoring, READ_TRUTH, add_label_weights, MAX(scoring->width, 2), entropy_term,
                       &entropy, error));
    if (entropy == 0)
        return report_undefined(scoring, "every label is the same", error);
    return report_value(scoring, loss / entropy, error);
}

#define PROBABILITY_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(MULTILABEL) | ARG(LOGITS))

const struct metric_kind log_loss_metric = {"log_loss",
                                            {"probability", "label"},
                                            log_loss,
                                            PROBABILITY_ARGS,
                                            .lacks_multilabel_form = true};
const struct metric_kind brier_metric = {
    "brier", {"probability", "label"}, brier, PROBABILITY_ARGS, .lacks_multilabel_form = true};
const struct metric_kind ece_metric = {"ece",
                                       {"probability", "label"},
                                       ece,
                                       PROBABILITY_ARGS | ARG(BINS) | ARG(CONFIDENCE),
                                       .lacks_multilabel_form = true};
const struct metric_kind normalized_entropy_metric = {"normalized_entropy",
                                                      {"probability", "label"},
                                                      normalized_entropy,
                                                      PROBABILITY_ARGS,
                                                      .lacks_multilabel_form = true};
