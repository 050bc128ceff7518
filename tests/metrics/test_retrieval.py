import itertools
import math

import numpy as np
import pytest
from sklearn import metrics

import muster

# Of hits in their ranked order, with no ties.
OF_ONE_ORDER = {
    "mrr": lambda hits, k, total: 1 / (hits.index(True) + 1) if any(hits[:k]) else 0,
    "hit_rate": lambda hits, k, total: any(hits[:k]),
    "precision_at": lambda hits, k, total: sum(hits[:k]) / k,
    "recall_at": lambda hits, k, total: sum(hits[:k]) / max(total, 1),
}


def over_all_orders(measure, s, r, k, total):
    ties = [itertools.permutations(r[s == score] > 0) for score in np.unique(s)[::-1]]
    orders = itertools.product(*ties)
    return np.mean([measure(list(itertools.chain(*order)), k, total) for order in orders])


def ndcg(s, r, k, unlisted=0):
    if not r.any():
        return 0
    truth = np.concatenate([r, np.ones(unlisted), [0]])
    found = metrics.dcg_score([[*r, 0]], [[*s, -2e9]], k=k)
    return found / metrics.dcg_score([truth], [truth], k=k)


@pytest.fixture(params=["groups", "lists", "padded"])
def ask(request, sealed, rng):
    """Seals queries in one of their forms. Gives the data, and the options that describe it."""

    def make(scores, relevance, **of_queries):
        sizes = [len(row) for row in scores]
        if request.param == "lists":
            return sealed(s=scores, r=relevance, **of_queries), ""
        if request.param == "padded":
            listed = np.arange(max(sizes) + 1) < np.c_[sizes]
            s, r = np.full(listed.shape, np.nan), np.full(listed.shape, -1.0)
            s[listed], r[listed] = np.concatenate(scores), np.concatenate(relevance)
            return sealed(s=s, r=r, **of_queries), ", ignore=-1"
        order = rng.permutation(sum(sizes))
        query = np.repeat(np.arange(len(sizes)), sizes)[order]
        columns = {name: np.asarray(values)[query] for name, values in of_queries.items()}
        s, r = np.concatenate(scores)[order], np.concatenate(relevance)[order]
        return sealed(s=s, r=r, q=[f"the query {q}" for q in query], **columns), ", group=q"

    return make


@pytest.fixture
def queries(rng, tied):
    sizes = rng.integers(1, 8, 30)
    return [tied(n) for n in sizes], [rng.choice([0, 0, 0, 0.5, 1, 3], n) for n in sizes]


@pytest.mark.parametrize("truncated", [False, True])
def test_ranked_lists(ask, queries, rng, finite, weighting, truncated):
    option, weigh = weighting
    w, unlisted = weigh(30), rng.integers(3 if truncated else 1, size=30)
    totals = [(r > 0).sum() for r in queries[1]] + unlisted
    judged = np.zeros((30, 10))
    for grades, r, more in zip(judged, queries[1], unlisted, strict=True):
        grades[: len(r) + more] = [*r, *[1] * more]
    data, form = ask(*queries, w=w, total=totals, judged=judged)
    each = list(zip(map(finite, queries[0]), queries[1], totals, unlisted, strict=True))

    def check(start, values):
        counts = {"queries": 30, "without_relevant": (totals == 0).sum()}
        lacking = ", ideal=judged" if start.startswith("ndcg") else ", relevant=total"
        rest = form + option + lacking * truncated
        data.check(f"{start}{rest})", np.average(values, weights=w), **counts)

    for k in (1, 3, 20):
        for name, measure in OF_ONE_ORDER.items():
            start = f"{name}(s, r, k={k}" + ", relevant=total" * (k == 20 and not truncated)
            check(start, [over_all_orders(measure, *q[:2], k, q[2]) for q in each])
        check(f"ndcg(s, r, k={k}", [ndcg(s, r, k, more) for s, r, _, more in each])
    check("ndcg(s, r, gain=exponential", [ndcg(s, 2**r - 1, None, more) for s, r, _, more in each])
    areas = [
        metrics.average_precision_score(r > 0, s) * (total - more) / total if r.any() else 0
        for s, r, total, more in each
    ]
    check("map(s, r", areas)


def test_lists_cut_to_k_must_say_what_they_lack(sealed):
    data = sealed(s=[[3, 2, 1], [2, 1]], r=[[1, 0, 1], [0, 1]], n=[4, 2], site=["a", "b"])
    for call in "recall_at(s, r, k=3)", "recall_at(s, r, k=9)", "map(s, r, k=3)", "ndcg(s, r, k=3)":
        assert "relevant= a column" in data.error(call)
    data.check("recall_at(s, r, k=3, relevant=n)", 0.5)
    data.check("map(s, r, k=9)", (5 / 6 + 1 / 2) / 2)
    data.check("mrr(s, r, k=3)", 0.75)
    assert data.metric("recall_at(s, r, k=2, by=site)").slices["b"].value == 1
    padded = sealed(s=[[3, 2, 1]], r=[[1, 0, -1]])
    assert "give relevant=" in padded.error("recall_at(s, r, k=2, ignore=-1)")


def test_ndcg_needs_the_grades_that_a_list_lacks(sealed):
    data = sealed(s=[[3, 2, 1]], r=[[0, 2, 1]], one=[[0, 1, 1]], n=[3], all=[[1, -1, 3, 0, 2]])
    assert "give ideal=" in data.error("ndcg(s, r, relevant=n)")
    data.check("ndcg(s, one, relevant=n)", ndcg([3, 2, 1], np.array([0, 1, 1]), None, 1))
    # These are trec_eval's ndcg and ndcg_cut_2.
    data.check("ndcg(s, r, ideal=all)", 0.36999401273810767)
    data.check("ndcg(s, r, ideal=all, k=2)", 0.2960819109658652)
    for too_little in "n", "one":
        assert "retrieved items too" in data.error(f"ndcg(s, r, ideal={too_little})")
    rows = sealed(s=[3, 2, 1], r=[0, 2, 1], q=[7] * 3, all=[[3, 2, 1]] * 3, own=[[3, 1], [2], [1]])
    rows.check("ndcg(s, r, group=q, ideal=all)", 0.36999401273810767)
    assert "another row of the same query" in rows.error("ndcg(s, r, group=q, ideal=own)")
    with pytest.raises(muster.Invalid, match="leave out relevant="):
        data.result.eval("ndcg(s, r, ideal=all, relevant=n)")


def test_a_negative_grade_is_a_candidate_with_no_gain(sealed):
    data = sealed(s=[[4, 3, 2, 1]], r=[[-2, 2, -1, 1]], zeros=[[0, 2, 0, 1]], pad=[[1, 0, 0, -100]])
    for form in "ndcg(s, {})", "ndcg(s, {}, gain=exponential)", "map(s, {})", "mrr(s, {})":
        data.check(form.format("r"), data.metric(form.format("zeros")).value)
    both = data.result.eval({"counted": "mrr(s, pad, ignore=none)", "unsaid": "mrr(s, pad)"})
    assert both["counted"] == 1
    assert "ignore=-100" in both.metrics["unsaid"].error


def test_ndcg_of_a_matrix(sealed, rng, tied, finite):
    s, r = tied(50, 40), rng.integers(4, size=(50, 40)) * (rng.random((50, 1)) < 0.8)
    sealed(s=s, r=r).check("ndcg(s, r, k=10)", metrics.ndcg_score(r, finite(s), k=10))


def test_map_at_k(sealed, rng):
    s, r = rng.random((40, 9)), rng.random((40, 9)) < 0.3
    hits = np.take_along_axis(r, np.argsort(-s), 1)[:, :4]
    areas = (hits * hits.cumsum(1) / np.arange(1, 5)).sum(1) / np.maximum(r.sum(1), 1)
    sealed(s=s, r=r).check("map(s, r, k=4)", areas.mean())
    # The second place holds half of a hit.
    sealed(s=[[2, 1, 1]], r=[[1, 1, 0]]).check("map(s, r, k=2)", (1 + 0.5 * 1.5 / 2) / 2)


def test_gauc(ask, queries, finite, weighting):
    option, weigh = weighting
    w = weigh(30)
    data, form = ask(*queries, w=w)
    mixed = [(s, r > 0, u) for s, r, u in zip(*queries, w, strict=True) if r.any() and not r.all()]
    areas = [metrics.roc_auc_score(y, finite(s)) for s, y, _ in mixed]
    weights = [len(y) * u for _, y, u in mixed]
    skipped = 30 - len(mixed)
    expected = np.average(areas, weights=weights)
    metric = data.check(f"gauc(s, r{form}{option})", expected, queries=len(mixed), skipped=skipped)
    assert f"skips {skipped} of 30 groups" in metric.note
    assert metric.rows_used == (sum(len(y) for _, y, _ in mixed) if "group" in form else len(mixed))


def test_pass_at(ask, rng):
    passes = [rng.random(n) < rng.random() ** 3 for n in [5, *rng.integers(5, 200, 20)]]
    data, form = ask(passes, passes)
    for k in (1, 2, 5):
        chances = [1 - math.comb((~row).sum(), k) / math.comb(len(row), k) for row in passes]
        data.check(f"pass_at(r, k={k}{form})", np.mean(chances))
    assert "has a group of 5, but k=6" in data.error(f"pass_at(r, k=6{form})")


def test_an_empty_list_scores_nothing_but_an_ignored_group_is_gone(sealed):
    sealed(s=[[0.5], []], r=[[1], []]).check("mrr(s, r)", 0.5)
    sealed(s=[[], []], r=[[], []], n=[1, 0]).check("ndcg(s, r, relevant=n)", 0)
    data = sealed(s=[0.5, 0.5], r=[1, -1], q=[0, 1])
    assert data.check("mrr(s, r, group=q, ignore=-1)", 1, queries=1).rows_ignored == 1


def test_lists_of_one_query_may_span_rows(sealed):
    data = sealed(s=[[0.9, 0.1], [0.3], [0.5]], r=[[0, 1], [1], [0]], q=[4, 2, 4])
    data.check("mrr(s, r, group=q)", (1 / 3 + 1) / 2)
    data = sealed(s=[[0.9, 0.1], [], []], r=[[0, 1], [], []], q=[4, 4, 2])
    data.check("mrr(s, r, group=q)", (1 / 2 + 0) / 2)
    assert data.check("gauc(s, r, group=q)", 0, skipped=1).rows_ignored == 1


def test_mistakes_name_the_row_as_it_was_pushed(sealed):
    data = sealed(s=[1, 2, 3], r=[1, 1, 1], bad=[-1, 0, 0], q=[9, 2, 9], n=[1, 1, 1], m=[2, 1, 3])
    assert "group= must name" in data.error("ndcg(s, r)")
    assert 'row 0 (from rank 0), column "bad" is -1' in data.error("gauc(s, bad, group=q)")
    assert "list has 2 relevant" in data.error("map(s, r, group=q, relevant=n)")
    assert "not a count" in data.error("map(s, r, group=q, relevant=bad)")
    assert "not negative" in data.error("map(s, r, group=q, weight=bad)")
    assert 'row 2 (from rank 0), column "m" is 3, but 2' in data.error(
        "map(s, r, group=q, weight=m)"
    )
    assert "neither 0 nor 1" in data.error("pass_at(m, group=q, k=1)")
