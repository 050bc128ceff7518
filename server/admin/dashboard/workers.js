// The table of a job's workers.

import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, pager, scroller, theirs } from "./widgets.js";

const noted = (text, notes) =>
  h("span", { class: notes && "noted", title: notes || null }, text ?? "–");

const COLUMNS = [
  ["Rank", "number", (worker) => worker.rank],
  ["Host", "host", (worker) => theirs(worker.host)],
  ["State", null, (worker) => badge(worker.state)],
  ["Transport", null, (worker) => noted(worker.transport, worker.transport_notes)],
  ["GPU path", null, (worker) => noted(worker.gpu_path, worker.gpu_notes)],
  ["Rows", "number", (worker) => format.count(worker.rows)],
  ["Rows/s", "number", (worker) => format.count(worker.rows_per_second)],
  ["Bytes", "number", (worker) => format.bytes(worker.bytes)],
  ["Stalls", "number", (worker) => format.count(worker.stalls)],
  ["Reconnects", "number", (worker) => format.count(worker.reconnects)],
  ["Last heard", "number", (worker) => `${format.duration(worker.last_contact_seconds)} ago`],
];

export function workersPanel({ job, dataset, workers }) {
  const row = (worker) =>
    h(
      "tr",
      {
        key: `${worker.rank} ${worker.pid}`,
        class: worker.rank === dataset?.straggler?.rank && "warn straggler",
      },
      COLUMNS.map(([, kind, cell]) => h("td", { class: kind }, cell(worker))),
    );
  const headings = COLUMNS.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title));
  const table = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, headings)),
    h("tbody", {}, workers.items.map(row)),
  );
  return h(
    "section.card.workers",
    { id: "workers" },
    h(
      "header",
      {},
      h("h2", {}, "Workers"),
      h("span.muted", {}, `launch ${job.launch}`),
      pager(workers),
    ),
    workers.total > 0 ? scroller("Workers", table) : h("p.muted", {}, "None has connected."),
  );
}
