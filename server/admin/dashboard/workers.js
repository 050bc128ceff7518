// The table of a job's workers.

import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, pager, scroller, theirs } from "./widgets.js";

const noted = (text, notes) =>
  h("span", { class: notes && "noted", title: notes || null }, text ?? "–");

function ports(worker) {
  if (worker.aggregator_nic === null) return "–";
  const own = h("span.nic", {}, theirs(worker.nic ?? "?"));
  const rest = `:${worker.port ?? "?"} → ${worker.aggregator_nic}:${worker.aggregator_port}`;
  return noted([own, rest], worker.gid && `GID ${worker.gid}`);
}

// A column that names a member is left out unless some worker on the page has that.
const COLUMNS = [
  ["Rank", "number", (worker) => worker.rank],
  ["Host", "host", (worker) => theirs(worker.host)],
  ["State", null, (worker) => badge(worker.state)],
  ["Transport", null, (worker) => noted(worker.transport, worker.transport_notes)],
  ["NICs", null, ports, "aggregator_nic"],
  ["GPU path", null, (worker) => noted(worker.gpu_path, worker.gpu_notes)],
  ["Rows", "number", (worker) => format.count(worker.rows)],
  ["Rows/s", "number", (worker) => format.count(worker.rows_per_second)],
  ["Bytes", "number", (worker) => format.bytes(worker.bytes)],
  ["Stalls", "number", (worker) => format.count(worker.stalls)],
  ["Reconnects", "number", (worker) => format.count(worker.reconnects)],
  ["Failovers", "number", (worker) => format.count(worker.failovers), "failovers"],
  ["Last heard", "number", (worker) => `${format.duration(worker.last_contact_seconds)} ago`],
];

const LAUNCH_COLUMN = ["Launch", "number", (worker) => worker.launch];

export function workersPanel({ job, dataset, workers }) {
  const hasOneLaunch = workers.items.every((worker) => worker.launch === job.launch);
  const applies = ([, , , member]) => !member || workers.items.some((worker) => worker[member]);
  const columns = (hasOneLaunch ? COLUMNS : [LAUNCH_COLUMN, ...COLUMNS]).filter(applies);
  const isStraggler = (worker) =>
    worker.launch === dataset?.launch && worker.rank === dataset.straggler?.rank;
  const row = (worker) =>
    h(
      "tr",
      {
        key: `${worker.launch} ${worker.rank} ${worker.pid}`,
        class: isStraggler(worker) && "warn straggler",
      },
      columns.map(([, kind, cell]) => h("td", { class: kind }, cell(worker))),
    );
  const headings = columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title));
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
      hasOneLaunch && h("span.muted", {}, `launch ${job.launch}`),
      pager(workers),
    ),
    workers.total > 0 ? scroller("Workers", table) : h("p.muted", {}, "None has connected."),
  );
}
