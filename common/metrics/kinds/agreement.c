/* The confusion matrix, and two measures of agreement beyond chance: Matthews' correlation and
 * Cohen's kappa. */
#include "common/metrics/kinds/tally.h"

/* The probabilities that two classes, drawn at random, differ. They are sums of terms that are not
 * negative, so each is exactly 0 when only one class occurs. */
struct disagreement {
    double observed;  /* a prediction and its own label */
    double by_chance; /* a prediction and any label */
    double among_predictions;
    double among_labels;
};

/* From each class's counts of predictions and labels, computes the probability that a prediction
 * differs from its label, and the chance probabilities that kappa and MCC compare that with.
 * `tallies` has `classes` + 1 entries. */
static struct disagreement measure_disagreement(const struct tally *tallies, size_t classes)
{
    struct sum predicted = {0};
    struct sum actual = {0};
    for (size_t i = 0; i <= classes; i++) {
        sum_add(&predicted, tallies[i].predicted);
        sum_add(&actual, tallies[i].actual);
    }
    double all_predicted = sum_value(predicted);
    double all_actual = sum_value(actual);
    struct disagreement disagreement = {0};
    for (size_t i = 0; i <= classes; i++) {
        double predicted_share = tallies[i].predicted / all_predicted;
        double other_predictions = (all_predicted - tallies[i].predicted) / all_predicted;
        double other_labels = (all_actual - tallies[i].actual) / all_actual;
        disagreement.observed += (tallies[i].actual - tallies[i].correct) / all_actual;
        disagreement.by_chance += predicted_share * other_labels;
        disagreement.among_predictions += predicted_share * other_predictions;
        disagreement.among_labels += tallies[i].actual / all_actual * other_labels;
    }
    return disagreement;
}

/* Computes Matthews' correlation coefficient from each class's counts of predictions and labels, as
 * the metric's value. */
static int report_mcc(struct scoring *scoring, const struct tally *tallies, const void *context,
                      struct muster_error *error)
{
    (void)context;
    struct disagreement disagreement = measure_disagreement(tallies, scoring->classes);
    if (disagreement.among_labels == 0)
        return report_undefined(scoring, "every label is the same", error);
    if (disagreement.among_predictions == 0)
        return report_undefined(scoring, "every prediction is the same", error);
    double scale = sqrt(disagreement.among_predictions * disagreement.among_labels);
    return report_value(scoring, (disagreement.by_chance - disagreement.observed) / scale, error);
}

/* Computes Cohen's kappa from each class's counts of predictions and labels, as the metric's
 * value. */
static int report_kappa(struct scoring *scoring, const struct tally *tallies, const void *context,
                        struct muster_error *error)
{
    (void)context;
    struct disagreement disagreement = measure_disagreement(tallies, scoring->classes);
    if (disagreement.by_chance == 0)
        return report_undefined(scoring, "every label and prediction is the same", error);
    return report_value(scoring, 1 - disagreement.observed / disagreement.by_chance, error);
}

/* Reports Matthews' correlation coefficient. */
static int mcc(struct scoring *scoring, struct muster_error *error)
{
    return classes_tally(scoring, report_mcc, NULL, error);
}

/* Reports Cohen's kappa, the agreement of predictions and labels beyond chance. */
static int cohen_kappa(struct scoring *scoring, struct muster_error *error)
{
    return classes_tally(scoring, report_kappa, NULL, error);
}

/* Adds the weight of each sample in a block to the confusion matrix in the block's sums, at its
 * label's row and its predicted class's column. Fails if either is not a valid class. */
static int add_to_confusion_matrix(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t classes = block->scoring->classes;
    TRY(block_check_labels(block, classes, error));
    for (size_t i = 0; i < block->count; i++) {
        size_t predicted;
        TRY(classes_predicted(block, i, classes, &predicted, error));
        if (predicted < classes)
            sum_add(&block->sums[(size_t)block->truth[i] * classes + predicted],
                    block_weight(block, i));
    }
    return 0;
}

/* Whether a class has any weight in its row or its column of a confusion matrix. */
static bool class_occurs(const double *matrix, size_t classes, size_t class)
{
    for (size_t other = 0; other < classes; other++)
        if (matrix[class * classes + other] != 0 || matrix[other * classes + class] != 0)
            return true;
    return false;
}

/* Reports a matrix of the samples' weights, with a row for each label and a column for each
 * predicted class. */
static int confusion_matrix(struct scoring *scoring, struct muster_error *error)
{
    unsigned reads;
    TRY(classes_choose_reads(scoring, &reads, error));
    TRY(classes_count(scoring, error));
    int64_t classes = (int64_t)scoring->classes;
    if (classes > MAX_MATRIX_CLASSES)
        return FAIL(error, MUSTER_E_LIMIT, "there are %zu classes, and a matrix may have %d",
                    scoring->classes, MAX_MATRIX_CLASSES);
    struct muster_value shape = {.part = MAIN_VALUE, .ndim = 2, .shape = {classes, classes}};
    double *matrix;
    TRY(report_shaped(scoring, shape, &matrix, error));
    TRY(scan_sums(scoring, reads, add_to_confusion_matrix, NULL, value_element_count(&shape),
                  matrix, error));
    for (size_t i = 0; i < scoring->classes; i++)
        if (!class_occurs(matrix, scoring->classes, i))
            return classes_check_absent(scoring, i, error);
    return 0;
}

#define AGREEMENT_ARGS (CLASS_ARGS | ARG(CLASSES))

const struct metric_kind mcc_metric = {
    "mcc", {"prediction", "label"}, mcc, AGREEMENT_ARGS, .lacks_multilabel_form = true};
const struct metric_kind cohen_kappa_metric = {"cohen_kappa",
                                               {"prediction", "label"},
                                               cohen_kappa,
                                               AGREEMENT_ARGS,
                                               .lacks_multilabel_form = true};
const struct metric_kind confusion_matrix_metric = {"confusion_matrix",
                                                    {"prediction", "label"},
                                                    confusion_matrix,
                                                    AGREEMENT_ARGS & ~INTERVAL_ARGS,
                                                    .lacks_multilabel_form = true};
