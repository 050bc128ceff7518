"""Takes every metric of the registry through each shape, type, weight, slice and world size.

tasks.py says for each call whether its reference's value is due, or a refusal. Where a layout has
two readings, the call is due a value with the option that chooses one, and a refusal without it.
"""

import itertools
import math
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn

import muster
from harness import DEADLINE_SECONDS

from .layouts import LAYOUTS, TYPES, WHOLE_BLOCKS, as_type, rounded
from .references import REFERENCES
from .tasks import BLOCK, CORRELATIONS, RATIOS, SAMPLES, TASKS, Call

LISTED = subprocess.check_output(["muster", "eval", "--list"], text=True).splitlines()
FORMS = {form.partition("(")[0]: form for form in LISTED}
SITE = np.array(["north", "south"])[BLOCK % 2]
CHECKED = None, "south"  # all samples, and the last slice
# Quarters, which every float type holds. Some samples weigh 0.
WEIGHTS = {
    "of_row": (BLOCK * 3 % 7 + 1) / 4,
    "of_sample": np.random.default_rng(0).integers(6, size=SAMPLES) / 4,
}
STEPS = itertools.count()

# Rounded probabilities do not sum to exactly 1, of which scikit-learn warns.
pytestmark = pytest.mark.filterwarnings("ignore:The y_pr.* values do not sum to one")


def test_every_metric_has_a_reference_and_a_task_that_is_due_its_value():
    valued = {call.name for task in TASKS.values() for call in task.calls if not call.refusal}
    assert FORMS.keys() == REFERENCES.keys() == valued


class Case:
    """A task in one layout and one pair of types."""

    def __init__(self, task, layout, types):
        self.task, self.layout = task, layout
        self.float_type, whole_type = types
        self.p_type, self.y_type = (types[column.dtype == int] for column in (task.p, task.y))
        self.has_class_axis = task.p.ndim > task.y.ndim
        # f16 and bf16 round -9999.
        self.fill = -9999 if task.y.dtype == float else 255 if "uint" in whole_type else -100

    def is_possible(self):
        """Whether the types hold the task's values, and the layout has a meaning for it."""
        task, layout = self.task, self.layout
        whole = [task.y] if task.y.dtype == int else []
        whole += [np.array(self.fill)] if layout.padded and whole else []
        return (
            all((rounded(values, self.y_type) == values).all() for values in whole)
            and not (layout.padded and self.y_type == "text")
            and (self.has_class_axis or not layout.classes_first)
            and (layout.axes < 2 or task.truth != "grades")
        )

    def rows(self):
        """The rows to push, each a dict."""
        task, rows = self.task, []
        last = 0
        for number, samples in enumerate(self.layout.samples()):
            last = samples.max(initial=last)  # an empty row joins the block before it
            p, y, weight = task.p[samples], task.y[samples], WEIGHTS["of_sample"][samples]
            if task.y.ndim > 1:
                samples = samples[..., None]
                weight = np.broadcast_to(weight[..., None], y.shape)
            row = {
                "id": number,
                "p": as_type(
                    np.moveaxis(p, -1, 0) if self.layout.classes_first else p, self.p_type
                ),
                "y": as_type(np.where(samples < 0, self.fill, y), self.y_type),
                "of_sample": as_type(weight, self.float_type),
                "of_row": WEIGHTS["of_row"][last],
                "site": str(SITE[last]),
                "query": BLOCK[last],
            }
            if task.unlisted:
                ideal = np.append(task.y[BLOCK[last] == BLOCK], task.unlisted[BLOCK[last]])
                row |= {"ideal": ideal, "relevant": (ideal > 0).sum()}
            rows.append(row)
        return rows

    def options_needed(self, call):
        """The options without which this layout has another reading, or none."""
        task, layout, needed = self.task, self.layout, {}
        if task.truth == "binary":
            averages_classes = call.name in RATIOS.split() and "average" in call.options
            if layout.axes == 1 or (layout.axes == 2 and averages_classes):
                needed["multilabel"] = False
        if call.name in CORRELATIONS.split() and layout.axes and task.y.ndim == 1:
            needed["average"] = "micro"
        if self.has_class_axis and set(layout.shapes) == {task.p.shape[1:]}:
            needed["class_axis"] = "first" if layout.classes_first else "last"
        if task.truth == "sets" and layout.axes and call.options.get("average") != "micro":
            first_sizes = {len(samples) for samples in layout.samples()}
            if len(first_sizes) == 1:
                needed["class_axis"] = "last"
        if task.truth == "grades" and layout.shapes != WHOLE_BLOCKS:
            needed["group"] = "query"
        if layout.padded:
            needed["ignore"] = self.fill
        return needed

    def has_no_reading_without(self, option):
        """Whether leaving out a needed option must be refused, and is not another valid call."""
        if option == "ignore":
            return self.fill == -100 and self.task.truth != "targets"
        return option != "group" or self.layout.shapes[0] == ()

    def expressions(self):
        """Yields each expression, with the call and weight whose value or refusal it is due."""
        for call in self.task.calls + (self.task.rows_only if self.layout.axes == 0 else []):
            needed = self.options_needed(call)
            complete = call.adding(needed)
            if self.y_type == "text":
                compares_text = call.name == "accuracy" and self.p_type == "text"
                if not call.refusal and (call.name == "count" or compares_text):
                    yield expression(complete), call, None
                elif not compares_text:
                    yield expression(complete), Call(call.name, {}, "text"), None
                continue
            yield expression(complete), call, None
            if call.refusal:
                continue
            if "weight=" in FORMS[call.name]:
                yield expression(complete.adding({"weight": "of_row"})), call, "of_row"
                # A query has one weight.
                due = Call(call.name, {}, "of_sample") if self.task.truth == "grades" else call
                yield expression(complete.adding({"weight": "of_sample"})), due, "of_sample"
            for option in filter(self.has_no_reading_without, needed):
                unsure = complete.refused_without(option)
                yield expression(unsure), unsure, None

    def reference(self, call, weight, site):
        """The parts of a call's value, on one site's samples or with None on all."""
        task, options = self.task, dict(call.options)
        w = WEIGHTS[weight] if weight else np.ones(SAMPLES)
        kept = (w > 0) & (site is None or site == SITE)
        if "threshold" in options:  # compared in the scores' type, as NumPy and torch do
            options["threshold"] = rounded(options["threshold"], self.p_type)
        if call.name == "quantile":
            options["weighted"] = bool(weight)
        if task.truth == "grades":
            options["query"] = BLOCK[kept]
        if options.pop("relevant", None) or options.pop("ideal", None):
            options["unlisted"] = task.unlisted
        p, y = rounded(task.p, self.p_type)[kept], rounded(task.y, self.y_type)[kept]
        if call.name in ("log_loss", "normalized_entropy") and not options.get("logits"):
            # As scikit-learn clips that type, which would also lower its precision. NumPy gets bf16
            # as f32.
            margin = float(np.finfo(self.float_type.replace("bfloat16", "float32")).eps)
            p = p.clip(margin, 1 - margin)
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            value = REFERENCES[call.name](p, y, w[kept], **options)
        return value if isinstance(value, dict) else {"": value}


def expression(call):
    columns = "y" if FORMS[call.name].partition("(")[2].startswith(("value", "correct")) else "p, y"
    options = "".join(f", {name}={str(value).lower()}" for name, value in call.options.items())
    return f"{call.name}({columns}{options}, by=site)"


def evaluate(rows, world_size, at_open, later):
    """Deals the rows to ranks, and returns the metrics by their expressions."""
    step, metrics = next(STEPS), {f"m{i}": text for i, text in enumerate(at_open)}

    def run_rank(rank):
        with muster.open("all", metrics, step=step, rank=rank, world_size=world_size) as out:
            for row in rows[rank::world_size][:: -1 if rank else 1]:
                out.push_row(row)
        return out.result(DEADLINE_SECONDS)

    with ThreadPoolExecutor(world_size) as pool:
        result, *_ = pool.map(run_rank, range(world_size))
    found = {text: result.metrics[name] for name, text in metrics.items()}
    return found | (dict(result.eval({text: text for text in later}).metrics) if later else {})


def is_close(found, value):
    if isinstance(value, float):  # many times faster than NumPy
        return isinstance(found, float) and math.isclose(found, value, rel_tol=1e-9, abs_tol=1e-12)
    return np.shape(found) == np.shape(value) and np.allclose(found, value, 1e-9, 1e-12)


def difference(metric, expected):
    """How a metric differs from the expected parts of the whole and of a slice, or None."""
    if metric.error:
        return f"is refused: {metric.error}"
    if list(metric.slices) != ["north", "south"]:
        return f"has the slices {list(metric.slices)}"
    for site, parts in expected.items():
        scored = metric.slices[site] if site else metric
        for part, value in parts.items():
            found = scored.parts[part] if part else scored.value
            if not is_close(found, value):
                return f"gives {found}, not {value}, for part {part!r} in slice {site}"
    return None


def combinations(task, turn):
    """Yields a task's layouts, each with three pairs of types, one for each world size.

    All types in all layouts would take minutes, so they take turns, from layout to layout and from
    task to task. Those that have had no turn by the end get rows of one sample.
    """
    types = TYPES if task.y.dtype == int else TYPES[:4]
    unused = set(types)
    for layout in LAYOUTS:
        possible = [pair for pair in types if Case(task, LAYOUTS[layout], pair).is_possible()]
        for world_size in (1, 2, 3) if possible else ():
            turn += 1
            unused.discard(pair := possible[turn % len(possible)])
            yield layout, pair, world_size
    for pair in sorted(unused):
        if Case(task, LAYOUTS["one sample"], pair).is_possible():
            yield "one sample", pair, 1


@pytest.mark.parametrize("name", TASKS)
def test_each_call_gets_its_references_value_or_the_refusal_that_is_due(name):
    task, references, faults = TASKS[name], {}, []
    for layout, types, world_size in combinations(task, turn=list(TASKS).index(name)):
        case = Case(task, LAYOUTS[layout], types)
        due = {text: (call, weight) for text, call, weight in case.expressions()}
        refused = [text for text, (call, _) in due.items() if call.refusal]
        # Calls that are right are given at the open, where no push may refuse them either.
        found = evaluate(case.rows(), world_size, [t for t in due if t not in refused], refused)
        values = rounded(task.p, case.p_type).tobytes() + rounded(task.y, case.y_type).tobytes()
        known = references.setdefault((values, case.float_type), {})
        for text, (call, weight) in due.items():
            metric = found[text]
            if call.refusal:
                right = call.refusal in (metric.error or "")
                got = metric.error or metric.value
                fault = None if right else f"is due a refusal with {call.refusal!r}, but: {got}"
            else:
                key = repr(call), weight
                if key not in known:
                    known[key] = {site: case.reference(call, weight, site) for site in CHECKED}
                fault = difference(metric, known[key])
            if fault:
                faults.append(f"{layout}, {types}, {world_size} ranks: {text} {fault}")
    assert references
    if faults:
        pytest.fail(
            f"{len(faults)} faults, of which:\n" + "\n".join(faults[:: len(faults) // 20 + 1])
        )
