"""Rows as text and as Markdown."""

from benchmarks.rows import Gap, Ratio, Row, steady

_SCALES: dict[str, list[tuple[float, str]]] = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e9, "GB"), (1e6, "MB")],
    "B/s": [(1e9, "GB/s"), (1e6, "MB/s")],
    "": [(1, "")],
}
_VERDICTS = {True: "met", False: "MISSED"}


def _number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 999.5 else f"{value:,.0f}"


def _scale(value: float, unit: str) -> tuple[float, str]:
    return next((scale for scale in _SCALES[unit] if abs(value) >= scale[0]), _SCALES[unit][-1])


def _amount(value: float, unit: str) -> str:
    size, name = _scale(value, unit)
    return f"{_number(value / size)} {name}".strip()


def _spread(values: list[float], unit: str) -> str:
    size, _ = _scale(steady(values), unit)
    lowest, highest = (_number(end(values[1:]) / size) for end in (min, max))
    return f"{_amount(steady(values), unit)} ({lowest} to {highest})"


def _ratio(row: Row, value: float) -> str:
    if row.goal.ratio is Ratio.MORE:
        return f"{_amount(abs(value), row.unit)} {'less' if value < 0 else 'more'}"
    if row.goal.ratio is Ratio.LESS:
        return f"{_number(value)}x less" if value >= 1 else f"{_number(1 / value)}x more"
    return f"{_number(value)}x" if value > 1 else f"{_number(100 * value)}%"


def _target(row: Row) -> str:
    met = row.met()
    if met is None:
        return "no target"
    if row.goal.at_least is not None:
        return f"at least {_ratio(row, row.goal.at_least)}: {_VERDICTS[met]}"
    return f"at most {_ratio(row, row.goal.at_most or 0)}: {_VERDICTS[met]}"


def _steady_cells(row: Row) -> list[str]:
    sides = [_spread(values, row.unit) for values in (row.ours, row.theirs)]
    return [*sides, _ratio(row, row.steady_ratio()), _target(row)]


def _first_cells(row: Row) -> list[str]:
    sides = [_amount(values[0], row.unit) for values in (row.ours, row.theirs)]
    return [*sides, _ratio(row, row.first_ratio())]


def _gap_text(gap: Gap) -> str:
    return f"{'FAILED' if gap.failed else 'SKIPPED'}: {gap.reason}"


def _line(label: str, cells: list[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, (28, 28, 13, 0), strict=False))
    return f"  {label:<7} {' '.join(padded)}".rstrip()


TEXT_HEADING = _line("", ["Muster", "Peer", "Ratio", "Target"])


def text(name: str, row: Row | Gap) -> str:
    if isinstance(row, Gap):
        return f"[{name}] {row.work}\n  {_gap_text(row)}"
    lines = _line("steady", _steady_cells(row)), _line("first", _first_cells(row))
    return "\n".join([f"[{name}] {row.work}, against {row.peer}".replace("`", ""), *lines])


def markdown(rows: list[Row | Gap]) -> str:
    heading = ["Work", "Against", "Muster", "Peer", "Ratio", "Target", "First pass"]
    table = [heading, ["---"] * len(heading)]
    table += [
        [row.work, row.peer, *_steady_cells(row), "{} against {}: {}".format(*_first_cells(row))]
        for row in rows
        if isinstance(row, Row)
    ]
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    gaps = [f"- {gap.work}. {_gap_text(gap)}" for gap in rows if isinstance(gap, Gap)]
    return "\n".join([*lines, "", *gaps]).rstrip()


def tally(rows: list[Row | Gap]) -> str:
    verdicts = [row.met() for row in rows if isinstance(row, Row)]
    failures = [gap.failed for gap in rows if isinstance(gap, Gap)]
    return (
        f"{len(verdicts)} rows: {verdicts.count(True)} met their targets, {verdicts.count(False)} "
        f"missed, {verdicts.count(None)} have none; {failures.count(False)} skipped, "
        f"{failures.count(True)} failed"
    )
