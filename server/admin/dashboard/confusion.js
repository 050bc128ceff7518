// Confusion matrices. Each cell is shaded by its share of its label, so rare classes show too.

import { h } from "./dom.js";
import * as format from "./format.js";
import { scroller } from "./widgets.js";

const MOST_CLASSES_IN_FULL = 4; // past it, counts are rounded to fit
const MOST_CLASSES_IN_A_TABLE = 12;
const SHADES = 8;
const MISTAKES_NAMED = 3;

const drawn = new WeakMap(); // a large one takes too long to describe every second

/** Returns null if the metric is not one, or was too large to be sent. */
export function confusionMatrix(name, { expression, value: matrix }) {
  if (!/^\s*confusion_matrix\b/.test(expression) || !Array.isArray(matrix?.[0])) return null;
  if (!drawn.has(matrix)) {
    const rows = matrix.map(cellsOf);
    drawn.set(matrix, [
      rows.length <= MOST_CLASSES_IN_A_TABLE ? scroller(name, table(rows)) : picture(name, rows),
      h("p.caption", {}, "Labels down, predictions across"),
    ]);
  }
  return drawn.get(matrix);
}

function cellsOf(counts, label) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  return counts.map((count, guess) => ({ label, guess, count, share: count / total || 0 }));
}

// Mistakes are mostly small shares, which would be too faint to see.
const depth = ({ share }) => Math.sqrt(share);

const tell = ({ label, guess, count, share }) =>
  `${label} predicted as ${guess}: ${format.value(count)} (${(share * 100).toFixed(1)}%)`;

function table(rows) {
  const isDense = rows.length > MOST_CLASSES_IN_FULL;
  const cell = (one) =>
    h(
      "td",
      {
        class: depth(one) > 0.7 && "deep",
        style: { "--depth": format.percent(depth(one)) },
        title: tell(one),
      },
      isDense ? format.rough(one.count) : format.value(one.count),
    );
  return h(
    "table.confusion",
    { class: isDense && "dense" },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        h("td"),
        rows.map((_, guess) => h("th", { scope: "col" }, guess)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row, label) => h("tr", {}, h("th", { scope: "row" }, label), row.map(cell))),
    ),
  );
}

function picture(name, rows) {
  const cells = rows.flat().filter((cell) => cell.count > 0);
  const shades = Array.from({ length: SHADES }, () => []);
  for (const cell of cells) {
    shades[Math.max(Math.ceil(depth(cell) * SHADES), 1) - 1].push(
      `M${cell.guess},${cell.label}h1v1h-1z`,
    );
  }
  const mistakes = cells
    .filter((cell) => cell.label !== cell.guess)
    .sort((a, b) => b.count - a.count);
  return [
    h(
      "svg.confusion",
      { viewBox: `0 0 ${rows.length} ${rows.length}`, role: "img", "aria-label": name },
      shades.map((squares, i) => h("path", { d: squares.join(""), opacity: (i + 1) / SHADES })),
    ),
    h(
      "ul.caption",
      {},
      mistakes.slice(0, MISTAKES_NAMED).map((cell) => h("li", {}, tell(cell))),
    ),
  ];
}
