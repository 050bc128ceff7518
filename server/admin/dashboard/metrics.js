// A result's metrics: single numbers with their course over steps, then curves and matrices.

import { axis, chart, isDrawable } from "./chart.js";
import { confusionMatrix } from "./confusion.js";
import { curve } from "./curves.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { listing } from "./listing.js";
import { passOf } from "./navigation.js";
import { keyOf } from "./place.js";
import { notice, scroller, theirs } from "./widgets.js";

export function metricsPanel({ dataset, history, result }) {
  if (!result || Object.keys(result.metrics).length === 0) return null;
  const scored = result.dataset;
  const steps = latestOfEachStep(history, scored);
  const [numbers, pictures] = [[], []];
  for (const [name, metric] of Object.entries(result.metrics)) {
    const picture = curve(name, metric) ?? confusionMatrix(name, metric);
    if (picture) pictures.push(tile(name, metric, null, picture));
    else numbers.push(numberTile(name, metric, steps, scored));
  }
  const source = keyOf(scored) === keyOf(dataset) ? "" : ", the last to be scored";
  return h(
    "section.card.metrics",
    { id: "metrics" },
    h("header", {}, h("h2", {}, "Metrics"), h("span.muted", {}, `of ${passOf(scored)}${source}`)),
    scored.state === "failed" && notice("warn", "These are partial,", "since that dataset failed."),
    result.warning && notice("warn", "Warning:", theirs(result.warning)),
    h("div.tiles", {}, numbers),
    h("div.tiles.pictures", {}, pictures),
  );
}

/** In order of step. The dataset on show stands for its own step, even if a later one exists. */
function latestOfEachStep(history, scored) {
  const steps = new Map();
  for (const entry of history) {
    const isShown = entry.step === scored.step && entry.generation === scored.generation;
    if (isShown || !steps.has(entry.step)) steps.set(entry.step, entry);
  }
  return [...steps.values()].sort((a, b) => a.step - b.step);
}

function tile(name, metric, headline, ...body) {
  return h(
    "article.tile",
    { key: name },
    h("header", {}, h("h3", { title: name }, theirs(name)), headline && h("strong", {}, headline)),
    h("code", { title: metric.expression }, theirs(metric.expression || "a Python function")),
    body,
    metric.note && h("p.muted", {}, theirs(metric.note)),
    metric.error && scroller("Error", h("p.problem", {}, theirs(metric.error))),
  );
}

function numberTile(name, metric, steps, scored) {
  const isSingle = metric.value !== undefined && !Array.isArray(metric.value);
  const points = steps.map((entry) => pointOf(entry, name, scored));
  return tile(
    name,
    metric,
    isSingle && format.json(metric.value),
    isSingle && overSteps(name, points),
    !isSingle && metric.abridged && h("p.muted", {}, "It is too large for this page."),
    listing(name, metric, { open: !isSingle }),
  );
}

function pointOf(entry, name, scored) {
  const { value, parts: { low, high } = {} } = entry.metrics[name] ?? {};
  const interval = low === undefined ? "" : ` (${format.json(low)} to ${format.json(high)})`;
  return {
    x: Number(entry.step),
    y: format.number(value),
    low: format.number(low),
    high: format.number(high),
    text: `${passOf(entry)}: ${format.json(value)}${interval}${entry.complete ? "" : ", partial"}`,
    hollow: !entry.complete,
    marked: entry.step === scored.step,
  };
}

function overSteps(name, points) {
  if (points.filter((point) => isDrawable(point.y)).length < 2) return null;
  const heights = points.flatMap(({ y, low, high }) => [y, low, high]).filter(isDrawable);
  const extent = [Math.min(...heights), Math.max(...heights)];
  return chart({
    title: `${name} over steps`,
    points,
    x: axis(points[0].x, points.at(-1).x, { count: 4, finest: 1, label: format.tick }),
    y: axis(...extent, { widen: true, label: format.tick }),
    dotted: true,
  });
}
