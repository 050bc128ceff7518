// A result's metrics: single numbers with their course over steps, then curves and matrices.

import { axis, chart, isDrawable } from "./chart.js";
import { confusionMatrix } from "./confusion.js";
import { curve } from "./curves.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { passOf } from "./navigation.js";
import { keyOf } from "./place.js";
import { notice, scroller, theirs } from "./widgets.js";

const MOST_PARTS = 16; // of one metric that get a chart each
const MOST_LISTED = 200;

export function metricsPanel({ dataset, history, result }) {
  if (!result || Object.keys(result.metrics).length === 0) return null;
  const scored = result.dataset;
  const steps = latestOfEachStep(history, scored);
  const [numbers, pictures] = [[], []];
  for (const [name, metric] of Object.entries(result.metrics)) {
    const picture = curve(name, metric) ?? confusionMatrix(name, metric);
    if (picture) pictures.push(tile(name, metric, null, picture));
    else numbers.push(numberTiles(name, metric, steps, scored));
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

/** One tile, or one for each number of a metric that is only a dict of them. */
function numberTiles(name, metric, steps, scored) {
  const course = (title, pick) => {
    const points = steps.map((entry) =>
      pointOf(entry, pick(own(entry.metrics, name) ?? {}), scored),
    );
    return overSteps(title, points);
  };
  if (isSingle(metric.value)) {
    const pick = ({ value, parts }) => ({ value, low: parts?.low, high: parts?.high });
    return tile(name, metric, shown(metric.value), course(name, pick), listing(name, metric));
  }
  const parts = Object.entries(metric.parts ?? {});
  if (
    parts.length === 0 ||
    parts.length > MOST_PARTS ||
    !parts.every(([, part]) => isSingle(part))
  ) {
    const absent =
      metric.abridged && h("p.muted", {}, "It is too large for this page. Use muster eval.");
    return tile(name, metric, null, absent, listing(name, metric, { open: "" }));
  }
  return parts.map(([part, value]) => {
    const title = `${name}.${part}`;
    const pick = (past) => ({ value: own(past.parts ?? {}, part) });
    return tile(title, metric, shown(value), course(title, pick));
  });
}

function pointOf(entry, { value, low, high }, scored) {
  const interval = low === undefined ? "" : ` (${shown(low)} to ${shown(high)})`;
  return {
    x: Number(entry.step),
    y: format.number(value),
    low: format.number(low),
    high: format.number(high),
    text: `${passOf(entry)}: ${shown(value)}${interval}${entry.complete ? "" : ", partial"}`,
    hollow: !entry.complete,
    marked: entry.step === scored.step,
  };
}

function overSteps(title, points) {
  const heights = points.flatMap(({ y, low, high }) => [y, low, high]).filter(isDrawable);
  if (heights.length === 0) return null;
  const extent = [Math.min(...heights), Math.max(...heights)];
  return chart({
    title: `${title} over steps`,
    points,
    x: axis(points[0].x, points.at(-1).x, { count: 4, finest: 1, label: format.tick }),
    y: axis(...extent, { widen: true, label: format.tick }),
    dotted: true,
  });
}

/** Whatever else a metric has: an array's elements, its parts, and its slices. */
function listing(name, { value, parts = {}, slices = {} }, attributes = {}) {
  const entries = [
    ...(Array.isArray(value) ? value.entries() : []),
    ...Object.entries(parts),
    ...Object.entries(slices).map(([label, slice]) => [label, slice.value]),
  ].filter(([, entry]) => entry !== undefined);
  if (entries.length === 0) return null;
  const rows = entries
    .slice(0, MOST_LISTED)
    .map(([label, entry]) =>
      h("tr", {}, h("th", { scope: "row" }, theirs(label)), h("td.number", {}, shown(entry))),
    );
  const cut = entries.length > MOST_LISTED ? `The first ${MOST_LISTED} of ` : "";
  return h(
    "details",
    attributes,
    h("summary", {}, cut, format.plural(entries.length, "value")),
    scroller(`Values of ${name}`, h("table", {}, h("tbody", {}, rows))),
  );
}

const isSingle = (value) => value !== undefined && !Array.isArray(value);

const shown = (value) =>
  Array.isArray(value)
    ? format.plural(value.length, "element")
    : format.value(format.number(value));

/** A metric may well be named "constructor". */
const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);
