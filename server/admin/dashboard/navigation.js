// The lists of jobs, and of the chosen job's datasets.

import { h } from "./dom.js";
import * as format from "./format.js";
import { oldestOpen } from "./load.js";
import { here, keyOf, linkTo, linkToDataset } from "./place.js";
import { badge, bar, pager, theirs, words } from "./widgets.js";

export function navigation(view) {
  const jobs = view.jobs.items.map((job) => jobEntry(job, view));
  return h(
    "nav.stack",
    { "aria-label": "Jobs and datasets" },
    list("Jobs", view.jobs, jobs),
    view.job && view.datasets.total > 0 && list("Datasets", view.datasets, datasetEntries(view)),
  );
}

function list(title, page, entries) {
  return h(
    "section.card.list",
    { id: page.list },
    h("h2.label", {}, title),
    h("ul", {}, entries),
    pager(page),
  );
}

function entry(key, href, isCurrent, ...children) {
  return h("li", { key }, h("a", { href, "aria-current": isCurrent }, children));
}

function jobEntry(job, view) {
  return entry(
    job.job,
    linkTo({ job: job.job, jobs: here().jobs }),
    job.job === view.job?.job,
    h("span.name", { title: job.job }, theirs(job.job)),
    h("span.muted", {}, job.datasets_open > 0 ? format.rate(job.rows_per_second) : "idle"),
    h(
      "span.detail",
      {},
      `${format.count(job.workers)} of ${format.plural(job.world_size, "worker")}`,
    ),
    stragglerTag(oldestOpen(view.open, job.job)?.straggler),
  );
}

function datasetEntries(view) {
  const follows = here().name === undefined;
  const isChosen = (dataset) => !follows && view.dataset && keyOf(dataset) === keyOf(view.dataset);
  return [
    entry("current", linkToDataset(), follows, h("span.name", {}, "Follow the job")),
    view.datasets.items.map((dataset) => datasetEntry(dataset, Boolean(isChosen(dataset)))),
  ];
}

function datasetEntry(dataset, isChosen) {
  const { state, rows, rows_received: received, expected_rows: expected } = dataset;
  return entry(
    keyOf(dataset),
    linkToDataset(dataset),
    isChosen,
    h("span.name", { title: dataset.name }, theirs(dataset.name)),
    badge(state),
    h("span.detail", {}, `${passOf(dataset)} · ${format.plural(rows ?? received, "row")}`),
    state === "open" && expected > 0 && bar(received / expected, "busy"),
    stragglerTag(dataset.straggler),
  );
}

export function passOf({ step, generation }) {
  return `step ${step}${generation > 1 ? `, generation ${generation}` : ""}`;
}

function stragglerTag(straggler) {
  if (!straggler) return null;
  const { rank, reason } = straggler;
  return h(
    "span.tag",
    { class: reason === "lost" ? "bad" : "warn" },
    `rank ${rank} ${words(reason)}`,
  );
}
