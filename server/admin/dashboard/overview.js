// Throughput and totals, which need no token.

import { axis, chart } from "./chart.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { figure } from "./widgets.js";

const SHORTEST_SPAN_S = 30;
const LONGEST_SPAN_S = 300;
const LONGEST_GAP_S = 10; // that the line is drawn across

let samples = [];

/** The aggregator keeps no past, so the chart begins when the page is opened. */
export function recordThroughput({ rows_per_second: rows, bytes_per_second: bytes }) {
  const time = Date.now() / 1000;
  const text = `${format.clock(time * 1000)} · ${format.rate(rows)} · ${format.bytes(bytes)}/s`;
  if (time - samples.at(-1)?.time > LONGEST_GAP_S) samples.push({ time, y: NaN });
  samples.push({ time, y: rows, text });
  samples = samples.filter((sample) => sample.time > time - LONGEST_SPAN_S);
}

export function overview(totals) {
  return h(
    "section.card.overview",
    { id: "overview", "aria-label": "Throughput and totals" },
    h(
      "div",
      {},
      h("h2.label", {}, "Throughput"),
      h(
        "p.headline",
        { id: "throughput" },
        h("strong", {}, format.compact(totals.rows_per_second)),
        ` rows/s · ${format.bytes(totals.bytes_per_second)}/s`,
      ),
      throughputChart(),
    ),
    h("dl.figures", {}, figures(totals)),
  );
}

function throughputChart() {
  const now = samples.at(-1).time;
  const span = Math.max(now - samples[0].time, SHORTEST_SPAN_S);
  const highest = Math.max(...samples.map((sample) => sample.y || 0), 1);
  return chart({
    title: "Rows a second",
    points: samples.map((sample) => ({ ...sample, x: sample.time - now })),
    x: axis(-span, 0, { count: 5, label: (tick) => (tick === 0 ? "now" : `−${-tick} s`) }),
    y: axis(0, highest, { finest: 1, widen: true, label: format.compact }),
    filled: true,
  });
}

function figures(totals) {
  const { bytes, count, plural } = format;
  const transports = Object.entries(totals.workers_by_transport)
    .filter(([, workers]) => workers > 0)
    .map(([transport, workers]) => `${count(workers)} ${transport}`);
  const away = totals.workers_disconnected;
  if (away > 0) transports.unshift(`${count(away)} disconnected`);
  const ended = `${count(totals.datasets_sealed)} sealed · ${count(totals.datasets_failed)} failed`;
  const disk = totals.disk_size_bytes ? `${bytes(totals.disk_free_bytes)} free` : "none in use";
  return [
    figure("Rows received", count(totals.rows_received), bytes(totals.received_bytes)),
    figure("Workers", count(totals.workers), transports.join(" · "), away > 0 && "warn"),
    figure("Open datasets", count(totals.datasets_open), ended),
    figure("Duplicates", count(totals.duplicates), plural(totals.conflicts, "conflict")),
    figure("Memory", bytes(totals.memory_used_bytes), `of ${bytes(totals.memory_budget_bytes)}`),
    figure("Pinned", bytes(totals.pinned_bytes), `of ${bytes(totals.pinned_budget_bytes)}`),
    figure("Disk", bytes(totals.disk_used_bytes), disk),
    figure("Stalls", count(totals.stalls), `${format.duration(totals.stalled_seconds)} waited`),
  ];
}
