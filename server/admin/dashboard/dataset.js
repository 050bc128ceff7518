// One dataset: how far it has got, and who is holding it up.

import { h } from "./dom.js";
import * as format from "./format.js";
import { passOf } from "./navigation.js";
import { rankProgress } from "./ranks.js";
import { badge, figure, notice, theirs, words } from "./widgets.js";

const REASONS = {
  lost: "is lost",
  silent: "has gone silent",
  not_connected: "has not connected",
  not_opened: "has not opened this dataset",
  behind: "is behind",
};

export function datasetPanel({ dataset, ranks }) {
  return h(
    "section.card.dataset",
    { id: "dataset" },
    h(
      "header",
      {},
      h("h2", {}, h("span.muted", {}, theirs(dataset.job), " / "), theirs(dataset.name)),
      h("span.muted", {}, passOf(dataset)),
      badge(dataset.state),
    ),
    dataset.straggler && straggler(dataset, ranks.items),
    dataset.problem && notice("bad", "It has failed:", theirs(dataset.problem)),
    h("dl.figures", {}, dataset.rows === null ? progress(dataset) : outcome(dataset)),
    dataset.has_rows
      ? rankProgress(dataset, ranks)
      : h("p.muted", {}, "Its rows are no longer kept, nor each rank’s part in them."),
  );
}

function straggler(dataset, ranks) {
  const { rank, host, reason, rows, waited_seconds: waited } = dataset.straggler;
  const details = ranks.find((one) => one.rank === rank) ?? {};
  const sentences = [];
  if (reason === "behind" && dataset.ranks > 1) {
    const others = format.count((dataset.rows_received - rows) / (dataset.ranks - 1));
    sentences.push(
      `It has pushed ${format.plural(rows, "row")}, and the others ${others} each on average.`,
    );
  }
  if (reason === "silent" && details.last_contact_seconds != null) {
    sentences.push(`It was last heard ${format.duration(details.last_contact_seconds)} ago.`);
  }
  if (details.problem) sentences.push(theirs(details.problem));
  if (dataset.ranks_finished > 0) {
    sentences.push(`The first rank finished ${format.duration(waited)} ago.`);
  }
  return notice(
    reason === "lost" ? "bad straggler" : "warn straggler",
    [`Rank ${rank}`, host && [" on ", theirs(host)], ` ${REASONS[reason] ?? words(reason)}.`],
    sentences.map((sentence) => [sentence, " "]),
  );
}

function progress(dataset) {
  const { rows_received: received, expected_rows: expected } = dataset;
  const share = expected > 0 && format.percent(Math.min(received / expected, 1));
  return [
    figure(
      "Rows received",
      format.count(received),
      share && `${share} of ${format.count(expected)}`,
    ),
    figure("Rows a second", format.count(dataset.rows_per_second)),
    ranksFinished(dataset),
    figure("Size", format.bytes(dataset.stored_bytes)),
  ];
}

function outcome(dataset) {
  const { expected_rows: expected, conflicts, assembly_seconds: assembly } = dataset;
  const scoring =
    assembly !== null && `scored in ${format.latency(assembly + dataset.metric_seconds)}`;
  return [
    figure("Rows", format.count(dataset.rows), expected !== null && `of ${format.count(expected)}`),
    figure(
      "Duplicates",
      format.count(dataset.duplicates),
      format.plural(conflicts, "conflict"),
      conflicts > 0 && "warn",
    ),
    ranksFinished(dataset),
    figure("Size", format.bytes(dataset.stored_bytes), scoring),
  ];
}

function ranksFinished({ ranks, ranks_finished: finished, ranks_lost: lost }) {
  const value = `${format.count(finished)} of ${format.count(ranks)}`;
  return figure(
    "Ranks finished",
    value,
    lost > 0 && `${format.count(lost)} lost`,
    lost > 0 && "bad",
  );
}
