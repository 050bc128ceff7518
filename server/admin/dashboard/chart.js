// A line chart that fills its box. Only the lines are SVG, so text keeps its size at any width.

import { h, redraw } from "./dom.js";

const MOST_DOTS = 40;
const CHARACTERS_ACROSS = 36;
const LARGEST = 1e300; // past it, the length of an axis could overflow

let cursor = null; // the chart under the pointer or the arrow keys, and the index of its point

export const isDrawable = (number) => Math.abs(number) <= LARGEST;

/** An axis from `low` to `high`, with about `count` round ticks of at least `finest` apart. */
export function axis(low, high, { count = 3, finest = 0, widen = false, label }) {
  const noise = Math.max(Math.abs(high) * 1e-9, 1 / LARGEST);
  if (high - low <= noise) {
    const margin = Math.max(finest || Math.abs(high) / 10 || 1, noise);
    [low, high] = [low - margin, high + margin];
  }
  const rough = Math.max((high - low) / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * (1 - 1e-9));
  const first = widen ? Math.floor(low / step) : Math.ceil(low / step);
  const last = widen ? Math.ceil(high / step) : Math.floor(high / step);
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  if (widen) [low, high] = [ticks[0], ticks.at(-1)];
  return { low, high, ticks, label };
}

/**
 * Each of `points` has `x`, `y` and a `text` to be read out, and may have `low` and `high` for a
 * band, or be `hollow` or `marked`. One whose `y` cannot be drawn breaks the line.
 * `title` must differ between charts.
 */
export function chart({ title, points, x, y, filled, dotted, stepped, diagonal }) {
  const along = (scale, value) => (100 * (value - scale.low)) / (scale.high - scale.low);
  const left = (point) => along(x, point.x).toFixed(2);
  const top = (point, name = "y") => (100 - along(y, point[name])).toFixed(2);
  const trace = (run, name) => run.map((point) => `${left(point)},${top(point, name)}`).join(" ");
  const stairs = (run) => run.map((point) => `V${top(point)}H${left(point)}`).join("");
  const outline = (run) => (stepped ? `M${trace([run[0]])}${stairs(run)}` : `M${trace(run)}`);
  const at = (point) => ({ left: `${left(point)}%`, top: `${top(point)}%` });
  const path = (kind, parts, draw) => h(`path.${kind}`, { d: parts.map(draw).join("") });

  const lines = runs(points, (point) => isDrawable(point.y));
  const bands = runs(points, (point) => [point.y, point.low, point.high].every(isDrawable));
  const drawn = lines.flat();
  const dots = dotted && drawn.length <= MOST_DOTS ? drawn : drawn.filter((point) => point.marked);
  const read = cursor?.title === title ? drawn[cursor.index] : null;

  return h(
    "div.chart",
    { style: { "--digits": Math.max(...y.ticks.map((tick) => y.label(tick).length)) } },
    h(
      "div.plot",
      { tabindex: 0, role: "group", "aria-label": title, ...steering(title, drawn, left, top) },
      y.ticks.map((tick) =>
        h("span.y", { style: { bottom: `${along(y, tick)}%` } }, y.label(tick)),
      ),
      spacedOut(x).map((tick) =>
        h("span.x", { style: { left: `${along(x, tick)}%` } }, x.label(tick)),
      ),
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
        path("grid", y.ticks, (tick) => `M0,${top({ y: tick })}H100`),
        diagonal && h("path.chance", { d: "M0,100L100,0" }),
        filled && path("area", lines, (run) => `${outline(run)}V100H${left(run[0])}Z`),
        path("band", bands, (run) => `M${trace(run, "low")} ${trace(run.toReversed(), "high")}Z`),
        path("line", lines, (run) => `${outline(run)}h0`), // so that a lone point shows
      ),
      dots.map((point) => {
        const kind = [point.hollow && "hollow", point.marked && "marked"].filter(Boolean).join(" ");
        return h("span.dot", { class: kind, style: at(point) });
      }),
      read && h("span.dot.marked", { style: at(read) }),
      h("output", { style: { "--along": `${read ? left(read) : 0}%` } }, read?.text),
    ),
  );
}

/** Ticks whose labels are long, as when steps are times, would run into each other. */
function spacedOut({ ticks, label }) {
  const longest = Math.max(...ticks.map((tick) => label(tick).length));
  const stride = Math.ceil((ticks.length * longest) / CHARACTERS_ACROSS);
  return ticks.filter((_, i) => (ticks.length - 1 - i) % stride === 0);
}

function runs(points, belongs) {
  const found = [[]];
  for (const point of points) {
    if (belongs(point)) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((run) => run.length > 0);
}

/** The handlers that move the cursor. */
function steering(title, points, left, top) {
  const last = points.length - 1;
  const moveTo = (index) => {
    cursor = index === null ? null : { title, index: Math.max(0, Math.min(index, last)) };
    redraw();
  };
  return {
    onpointermove(event) {
      const box = event.currentTarget.getBoundingClientRect();
      const x = (100 * (event.clientX - box.left)) / box.width;
      const y = (100 * (event.clientY - box.top)) / box.height;
      // Height counts a little, for the stretches where a curve goes straight up.
      const distances = points.map((point) => Math.hypot(left(point) - x, (top(point) - y) / 8));
      moveTo(distances.indexOf(Math.min(...distances)));
    },
    onkeydown(event) {
      const index = cursor?.title === title ? cursor.index : last + 1;
      const to = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: last, Escape: null };
      if (!(event.key in to) || event.altKey) return;
      event.preventDefault();
      moveTo(to[event.key]);
    },
    onpointerleave: () => moveTo(null),
    // Removing a chart blurs it, in the middle of a drawing.
    onblur: () => queueMicrotask(() => moveTo(null)),
  };
}
