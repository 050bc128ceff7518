// Each rank's progress. A few get a bar each. Many get a square each, and bars for the last few.

import { h } from "./dom.js";
import * as format from "./format.js";
import { bar, pager, theirs, toneOf, words } from "./widgets.js";

const MOST_BARS = 16;
const LAGGARDS = 5;
const SQUARES_IN_A_ROW = 32;

export function rankProgress(dataset, page) {
  const ranks = page.items.map((rank) => describe(rank, dataset.straggler));
  const fairShare = (dataset.expected_rows ?? 0) / dataset.ranks;
  const full = Math.max(fairShare, ...ranks.map((rank) => rank.rows), 1);
  if (page.total <= MOST_BARS) return bars("Ranks", ranks, full);

  const laggards = ranks
    .filter((rank) => rank.state !== "finished")
    .sort((a, b) => b.straggler - a.straggler || a.rows - b.rows)
    .slice(0, LAGGARDS);
  return [
    h("div.legend", {}, legend(ranks), pager(page)),
    squares(ranks, full),
    laggards.length > 0 && bars("Furthest behind", laggards, full),
  ];
}

function describe(rank, straggler) {
  const state = rank.straggler && straggler ? straggler.reason : rank.state;
  const tone = rank.straggler && state !== "lost" ? "warn" : toneOf(state);
  return { ...rank, state, tone };
}

function bars(title, ranks, full) {
  const row = (rank) =>
    h(
      "li",
      {
        key: rank.rank,
        class: `${rank.tone}${rank.straggler ? " straggler" : ""}`,
        title: rank.problem,
      },
      h("span.rank", {}, `rank ${rank.rank}`),
      h("span.host", { title: rank.host }, theirs(rank.host)),
      bar(rank.rows / full, rank.tone),
      h("span.rows", {}, format.count(rank.rows)),
      h("span.state", {}, words(rank.state)),
    );
  return [h("h3.label", {}, title), h("ul.rank-bars", {}, ranks.map(row))];
}

function legend(ranks) {
  const tallies = new Map();
  for (const { state, tone } of ranks) {
    tallies.set(state, { tone, count: (tallies.get(state)?.count ?? 0) + 1 });
  }
  return [...tallies]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([state, { tone, count }]) =>
      h("span.key", { key: state, class: tone }, `${format.count(count)} ${words(state)}`),
    );
}

function squares(ranks, full) {
  const square = ({ rank, host, state, rows, tone, straggler }) =>
    h("i", {
      class: `${tone}${straggler ? " straggler" : ""}`,
      style: { "--share": format.percent(rows / full) },
      title: `rank ${rank}${host ? ` on ${host}` : ""}: ${words(state)}, ${format.plural(rows, "row")}`,
    });
  const rows = [];
  for (let first = 0; first < ranks.length; first += SQUARES_IN_A_ROW) {
    const row = ranks.slice(first, first + SQUARES_IN_A_ROW);
    rows.push(h("div", {}, h("span", {}, row[0].rank), row.map(square)));
  }
  return h("div.rank-squares", { role: "img", "aria-label": "A square for each rank" }, rows);
}
