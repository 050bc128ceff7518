// ROC and precision-recall curves.

import { axis, chart } from "./chart.js";
import { h } from "./dom.js";
import * as format from "./format.js";

// Straight lines between the points of a precision-recall curve would flatter it.
const KINDS = [
  { x: "fpr", y: "tpr", caption: "True against false positive rate", diagonal: true },
  { x: "recall", y: "precision", caption: "Precision against recall", stepped: true },
];

/** Returns null if the metric is no curve. A Python metric that has the same parts is one. */
export function curve(name, { parts = {} }) {
  const isSeries = (part) => Array.isArray(parts[part]) && !Array.isArray(parts[part][0]);
  const kind = KINDS.find(({ x, y }) => isSeries(x) && isSeries(y));
  if (!kind) return null;

  const points = parts[kind.x].map((_, i) => {
    const [x, y, threshold] = [kind.x, kind.y, "threshold"].map((part) =>
      format.number(parts[part]?.[i]),
    );
    const where = Number.isNaN(threshold) ? "" : ` at ${format.value(threshold)}`;
    const isInside = [x, y].every((share) => share >= 0 && share <= 1);
    return {
      x,
      y: isInside ? y : NaN,
      text: `${kind.y} ${format.value(y)}, ${kind.x} ${format.value(x)}${where}`,
    };
  });
  if (points[0]?.x > points.at(-1)?.x) points.reverse(); // so that the arrow keys go their way
  const unit = axis(0, 1, { count: 2, label: format.tick });
  return [
    chart({
      title: `The curve ${name}`,
      points,
      x: unit,
      y: unit,
      filled: true,
      diagonal: kind.diagonal,
      stepped: kind.stepped,
    }),
    h("p.caption", {}, kind.caption),
  ];
}
