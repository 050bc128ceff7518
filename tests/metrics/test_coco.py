"""coco_map against pycocotools."""

import contextlib
import copy
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import muster
from muster.metrics import coco_map

CATEGORIES = [1, 2, 7, 90]  # the last has no objects


def random_images(seed):
    """Rows with crowds, tied scores, and areas and overlaps that lie on COCO's boundaries.

    Some have no objects, no detections, neither, or over 100 detections of one category.
    """
    rng, rows = np.random.default_rng(seed), []
    for image in range(25):
        count = image % 5
        sizes = rng.choice([8, 20, 32, 64, 96, 160], (count, 2))
        objects = np.hstack([rng.integers(10, size=(count, 2)) * 8.0, sizes])
        labels = rng.choice(CATEGORIES[:-1], count)
        copied = rng.integers(count or 1, size=400 if image == 4 else count * 3 * bool(image % 3))
        stray = rng.random((2 * bool(image % 3), 4)) * 150
        stretch = rng.choice([1, 1, 1, 1, 0.5, 0.75, 0.875, 1.125], (len(copied), 4))
        row = {
            "true_boxes": objects,
            "true_labels": labels,
            "crowd": (rng.random(count) < 0.2).astype(int),
            "area": sizes.prod(1) * rng.choice([1, 1, 0.5], count),
            "boxes": np.vstack([objects[copied] * stretch, stray]),
            "labels": np.append(labels[copied], rng.choice(CATEGORIES, len(stray))),
            "scores": rng.integers(5, size=len(copied) + len(stray)) / 4,
        }
        rows.append({name: values.tolist() for name, values in row.items()} | {"id": 7 * image})
    return rows


def truth_of(rows):
    objects = [
        {"image_id": row["id"], "bbox": box, "category_id": label, "area": area, "iscrowd": crowd}
        for row in rows
        for box, label, area, crowd in zip(
            row["true_boxes"], row["true_labels"], row["area"], row["crowd"], strict=True
        )
    ]
    return {
        "info": {},
        "images": [{"id": row["id"], "file_name": f"é{row['id']}.jpg"} for row in rows[::-1]],
        "categories": [{"id": label} for label in CATEGORIES],
        "annotations": [record | {"id": i} for i, record in enumerate(objects, 1)],
    }


def by_pycocotools(truth, rows):
    detections = [
        {"image_id": row["id"], "bbox": box, "category_id": label, "score": score}
        for row in rows
        for box, label, score in zip(row["boxes"], row["labels"], row["scores"], strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        objects = COCO()
        objects.dataset = copy.deepcopy(truth)
        objects.createIndex()
        evaluation = COCOeval(objects, objects.loadRes(detections), "bbox")
        evaluation.params.imgIds = [row["id"] for row in rows]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    assert (evaluation.stats > 0).all()
    return pytest.approx(evaluation.stats.tolist(), abs=1e-12)


def saved(truth, encoding="utf-8"):
    Path("truth.json").write_text(json.dumps(truth, ensure_ascii=False), encoding)
    return "truth.json"


def score(rows, *file, **options):
    with muster.open("coco") as out:
        for row in rows:
            out.push_row(row)
    return list(out.result().eval(coco_map(*file, **{"box_format": "xywh"} | options)).values())


@pytest.fixture
def rows():
    return random_images(0)


@pytest.mark.parametrize("seed", range(6))
def test_it_gives_the_values_of_pycocotools_and_prints_nothing(seed, capfd):
    rows = random_images(seed)
    truth = truth_of(rows)
    expected = by_pycocotools(truth, rows)
    assert score(rows, saved(truth)) == expected
    assert score(rows, true_crowd="crowd", true_area="area") == expected
    assert score(rows[3:], saved(truth), subset=True) == by_pycocotools(truth, rows[3:])
    assert capfd.readouterr() == ("", "")


def test_on_three_ranks_with_padding(tmp_path, job, rows):
    (tmp_path / "rows").write_text(json.dumps(rows))
    options = json.dumps({"annotations": saved(truth_of(rows)), "box_format": "xywh"})
    found = job(3, 2, "records", tmp_path / "rows", "coco_map", options)
    assert list(found.values()) == by_pycocotools(truth_of(rows), rows)


@pytest.mark.parametrize(
    ("box_format", "convert"),
    [
        ("xyxy", lambda x, y, w, h: [x, y, x + w, y + h]),
        ("cxcywh", lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]),
    ],
)
def test_other_formats_of_boxes(rows, box_format, convert):
    truth = truth_of(rows)
    converted = [row | {"boxes": [convert(*box) for box in row["boxes"]]} for row in rows]
    assert score(converted, saved(truth), box_format=box_format) == by_pycocotools(truth, rows)


def photos(predict, count=40):
    """Rows and a file for images of several sizes. `predict` maps true corners to detections."""
    rng, rows, sizes = np.random.default_rng(1), [], {}
    for image in range(count):
        size = sizes[image] = rng.choice([300, 480, 640, 1200], 2)
        n = 1 + image % 4
        objects = np.hstack([rng.uniform(0, 0.6, (n, 2)), rng.uniform(0.05, 0.4, (n, 2))])
        objects *= np.tile(size, 2)
        corners = np.hstack([objects[:, :2], objects[:, :2] + objects[:, 2:]])
        corners += rng.uniform(-0.08, 0.08, (n, 4)) * np.tile(objects[:, 2:], 2)
        labels = rng.choice([1, 2], n)
        row = {"true_boxes": objects, "true_labels": labels, "area": objects[:, 2:].prod(1)}
        row |= {"boxes": predict(corners, np.tile(size, 2)), "labels": labels}
        row |= {"scores": rng.random(n), "crowd": np.zeros(n, int)}
        rows.append({name: values.tolist() for name, values in row.items()} | {"id": image})
    truth = truth_of(rows)
    for record in truth["images"]:
        record["width"], record["height"] = sizes[record["id"]].tolist()
    return rows, saved(truth)


@pytest.mark.parametrize(
    ("predict", "box_format", "words"),
    [
        (lambda box, size: box / size, "xyxy", "its boxes are normalised to 0..1"),
        (lambda box, size: box / 2, "xyxy", "another scale"),
        (lambda box, size: box / size * [512, 384, 512, 384], "xyxy", "another scale"),
        (lambda box, size: box / size.min() * 800, "xyxy", "another scale"),
        (lambda box, size: box / size.max() * 640, "xyxy", "another scale"),
        (lambda box, size: (box + (size.max() - size) / 2) / size.max() * 640, "xyxy", "padded"),
        (lambda box, size: box, "xywh", "give box_format='xyxy'"),
    ],
)
def test_detections_in_other_units_are_refused(predict, box_format, words):
    with pytest.raises(muster.MetricError, match=words):
        score(*photos(predict), box_format=box_format)


@pytest.mark.parametrize(
    "predict",
    [
        lambda box, size: box * 0,
        lambda box, size: box * 0 + size * [0.25, 0.25, 0.75, 0.75],
        lambda box, size: (box + size * [0.25, 0.25, 0.75, 0.75]) / 2,
        lambda box, size: np.add(box, [0, 0, 400, 400]),
        lambda box, size: box + 40,
        lambda box, size: box + 100,
    ],
)
def test_a_poor_model_gets_its_low_value(predict):
    assert 0 <= score(*photos(predict, 200), box_format="xyxy")[0] < 0.15


def test_normalised_truth_needs_normalised_detections_and_has_no_sizes(rows):
    in_pixels = score(rows)
    for row in rows:
        row["true_boxes"] = (np.array(row["true_boxes"]) / 256).tolist()
    with pytest.raises(muster.MetricError, match="the true boxes are normalised"):
        score(rows)
    for row in rows:
        row["boxes"] = (np.array(row["boxes"]) / 256).tolist()
    np.testing.assert_equal(
        score(rows), [*in_pixels[:3], *[np.nan] * 3, *in_pixels[6:9], *[np.nan] * 3]
    )


def test_no_detections_and_no_objects():
    row = {"boxes": [], "scores": [], "labels": [], "true_boxes": [], "true_labels": []}
    assert np.isnan(score([row])).all()
    missed = score([row | {"true_boxes": [[0, 0, 5, 5]], "true_labels": [0]}])
    np.testing.assert_equal(missed, [0, 0, 0, 0, np.nan, np.nan] * 2)


def test_ids_and_labels_may_be_text(rows):
    expected = by_pycocotools(truth_of(rows), rows)
    assert score([row | {"id": str(row["id"])} for row in rows], saved(truth_of(rows))) == expected
    for row in rows:
        row["id"] = f"image {row['id']:03}"
    assert score(rows, saved(truth_of(rows))) == expected
    for row in rows:
        row |= {name: [f"class {c}" for c in row[name]] for name in ("labels", "true_labels")}
    assert score(rows, true_crowd="crowd", true_area="area") == expected


def test_the_file_as_tools_save_it_gives_the_clean_value(rows):
    for row in rows:
        row["area"] = [width * height for _, _, width, height in row["true_boxes"]]
    clean = truth_of(rows)
    expected = by_pycocotools(clean, rows)
    for encoding in "utf-8-sig", "utf-16":
        assert score(rows, saved(clean, encoding)) == expected
    for number in str, float:
        quoted = json.loads(json.dumps(clean), parse_int=number, parse_float=number)
        assert score(rows, saved(quoted)) == expected
    assert score(rows, saved(clean | {"images": clean["images"] * 2})) == expected
    for change in (
        lambda record: record | {"id": record["id"] - 1},
        lambda record: record | {"id": record["id"] % 5},
        lambda record: record | {"area": 0, "segmentation": []},
        lambda record: record | {"iscrowd": bool(record["iscrowd"])},
        lambda record: {k: v for k, v in record.items() if k not in ("id", "area")},
        lambda record: {k: v for k, v in record.items() if (k, v) != ("iscrowd", 0)},
    ):
        changed = clean | {"annotations": list(map(change, clean["annotations"]))}
        assert score(rows, saved(changed)) == expected


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("images", {"id": 168}, "images[1]: the id 168 is repeated"),
        ("images", {"id": 1.5}, "images[1]: 1.5 is neither a whole number nor text"),
        ("categories", {"id": "1", "name": "b"}, "categories[1]: the id 1 is repeated"),
        ("annotations", {"image_id": 3}, 'annotations[1]: "images" lacks its image_id, 3'),
        ("annotations", {"category_id": 0}, '"categories" lacks its category_id, 0'),
        ("annotations", {"category_id": None}, '"category_id" is missing'),
        ("annotations", {"bbox": []}, '"bbox" is [], not a list of left'),
        ("annotations", {"bbox": [0, 0, "1,5", 2]}, "\"bbox\" has '1,5'"),
        ("annotations", {"bbox": [9, 9, -5, -5]}, "is negative"),
        ("annotations", {"area": np.nan}, '"area" has nan'),
        ("annotations", {"area": None, "segmentation": [[0, 0, 1, 0, 1, 1]]}, '"area" is missing'),
        ("annotations", {"iscrowd": 2}, '"iscrowd" is 2'),
    ],
)
def test_a_faulty_record_is_refused_before_the_pass(rows, name, change, words):
    truth = truth_of(rows)
    truth[name][1] |= change
    with pytest.raises(muster.Invalid, match=re.escape(words)):
        coco_map(saved(truth))


def test_a_faulty_file_is_refused_before_the_pass(rows):
    truth = truth_of(rows)
    with pytest.raises(muster.Invalid, match="no file of annotations"):
        coco_map("absent.json")
    with pytest.raises(muster.Invalid, match="not JSON in UTF-8"):
        coco_map(saved(truth, "cp1252"))
    with pytest.raises(muster.Invalid, match='no list of objects named "images"'):
        coco_map(saved(truth["annotations"]))
    with pytest.raises(muster.Invalid, match=r"repeats annotations\[0\]"):
        coco_map(saved(truth | {"annotations": truth["annotations"] * 2}))


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"image": 1}, {"subset": True}, "has no image 1;"),
        ({"image": 7}, {"subset": True}, "two rows are of the image 7"),
        ({}, {}, "23 of the 25 images of .* were not pushed: 14, 21, .* subset=True"),
        ({"labels": [0]}, {"subset": True}, "'labels' has 0, which the categories of .* lack"),
    ],
)
def test_rows_that_differ_from_the_file_are_refused(rows, change, options, words):
    row = {"boxes": [[0, 0, 5, 5]], "scores": [0.5], "labels": [1]}
    pushed = [row | {"image": 7}, row | {"image": 0} | change]
    with pytest.raises(muster.MetricError, match=words):
        score(pushed, saved(truth_of(rows)), image="image", **options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"boxes": []}, "'labels' has 1 values for 0 boxes"),
        ({"boxes": [0, 0, 5, 5]}, r"has shape \(4,\), not \(n, 4\)"),
        ({"boxes": [[0, 0, np.nan, 5]]}, "'boxes' is NaN"),
        ({"boxes": [[9, 9, 5, 5]]}, "negative width or height, if it is xyxy"),
        ({"scores": [np.nan]}, "'scores' is NaN"),
        ({"scores": ["high"]}, "'scores' must hold numbers"),
        ({"labels": [0.5]}, "'labels' must hold ids"),
        ({"labels": ["cat"]}, "one is text and one is numbers"),
        ({"true_labels": [-100]}, "'true_labels' is negative"),
        ({"crowd": [2]}, "neither 0 nor 1"),
        ({"area": [-1]}, "'area' is negative"),
    ],
)
def test_faulty_rows_are_refused(change, words):
    row = {"boxes": [[0, 0, 5, 5]], "scores": [0.5], "labels": [1], "crowd": [0], "area": [25]}
    row |= {"true_boxes": row["boxes"], "true_labels": [1]}
    with pytest.raises(muster.MetricError, match=words):
        score([row | change], box_format="xyxy", true_crowd="crowd", true_area="area")
