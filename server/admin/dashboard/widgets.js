// Small parts that several panels use.

import { h } from "./dom.js";
import * as format from "./format.js";
import { here, linkTo } from "./place.js";

// The colours of the states of the aggregator, ports, datasets, ranks and workers. Others are grey.
const TONES = new Map(
  Object.entries({
    good: ["live", "sealed", "finished", "connected", "active"],
    busy: ["open", "scoring", "pushing"],
    warn: ["recovering", "draining", "behind", "silent", "disconnected", "unusable"],
    bad: ["unreachable", "failed", "lost", "down", "missing"],
  }).flatMap(([tone, states]) => states.map((state) => [state, tone])),
);

export const toneOf = (state) => TONES.get(state) ?? "idle";

export const words = (state) => state.replaceAll("_", " ");

export const badge = (state) => h("span.badge", { class: toneOf(state) }, words(state));

/** Text that a user chose. It is isolated, so that it cannot reverse the text around it. */
export const theirs = (text) => h("bdi", {}, text);

export function notice(tone, headline, ...details) {
  return h("p.notice", { class: tone }, h("strong", {}, headline), " ", details);
}

export function bar(share, tone) {
  const width = `${(Math.min(share, 1) * 100).toFixed(1)}%`;
  return h("span.bar", { class: tone, "aria-hidden": true }, h("span", { style: { width } }));
}

/** One entry of a `dl.figures`. */
export function figure(label, value, detail, tone) {
  return h(
    "div",
    { key: label, class: tone },
    h("dt", {}, label),
    h("dd", {}, value),
    detail && [" ", h("dd.detail", {}, detail)],
  );
}

/** Turns the pages of a list from `load`, if it has several. */
export function pager({ list, items, offset, size, total }) {
  if (items.length >= total) return null;
  // A button that is `disabled` would lose the focus on the last page.
  const button = (label, text, to, enabled) => {
    const onclick = () => enabled && location.replace(linkTo({ ...here(), [list]: to }));
    return h(
      "button",
      { "aria-label": `${label} ${list}`, "aria-disabled": !enabled, onclick },
      text,
    );
  };
  const end = offset + items.length;
  return h(
    "div.pager",
    {},
    h(
      "span.muted",
      {},
      `${format.count(offset + 1)}–${format.count(end)} of ${format.count(total)}`,
    ),
    button("Previous", "‹", Math.max(offset - size, 0), offset > 0),
    button("Next", "›", end, end < total),
  );
}

/** Its own scroll bars keep a wide table from widening the page. */
export function scroller(label, ...children) {
  return h("div.scroller", { role: "group", "aria-label": label, tabindex: 0 }, children);
}
