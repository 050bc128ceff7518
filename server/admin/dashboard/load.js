// Gathers all that the page shows to the holder of a token.

import { Refusal, get } from "./api.js";
import { identify, keyOf } from "./place.js";

const PAGE_SIZES = { jobs: 12, datasets: 12, workers: 16, ranks: 2048 };
const LARGEST_LIMIT = 1000; // the API's
const CURVE_POINTS = 300;

const remembered = new Map();

/** `job` is null if there is none to show, and so is `dataset`. `missing` may then say why. */
export async function load(place, totals) {
  const [jobs, { datasets: open }] = await Promise.all([
    page("jobs", {}, place.jobs),
    get("datasets", { state: "open", limit: LARGEST_LIMIT }),
  ]);
  const view = { jobs, open, job: null, dataset: null, missing: null };
  const job = place.job ?? (open.find((one) => one.straggler) ?? open[0] ?? jobs.items[0])?.job;
  try {
    if (job !== undefined) await loadJob(view, { ...place, job }, totals);
  } catch (error) {
    if (!(error instanceof Refusal && [400, 403, 404].includes(error.status))) throw error;
    view.missing = error.message;
  }
  return view;
}

export const forgetAnswers = () => remembered.clear();

/** The oldest open dataset is the one that holds a job up, since fast ranks may run ahead. */
export const oldestOpen = (open, job) => open.findLast((dataset) => dataset.job === job);

async function loadJob(view, place, totals) {
  const { job } = place;
  const [{ jobs }, datasets, workers] = await Promise.all([
    get("jobs", { job }),
    page("datasets", { job }, place.datasets),
    page("workers", { job }, place.workers),
  ]);
  if (jobs.length === 0) throw new Refusal(404, `there is no job named "${job}"`);
  Object.assign(view, { job: jobs[0], datasets, workers });

  const chosen = place.name !== undefined;
  const dataset = chosen
    ? (await get("ranks", { ...identify(place), limit: 1 })).dataset
    : (oldestOpen(view.open, job) ?? (await get("datasets", { job, limit: 1 })).datasets[0]);
  if (!dataset) return;
  const straggler = dataset.straggler?.rank ?? 0;
  const [ranks, scores] = await Promise.all([
    page("ranks", identify(dataset), place.ranks ?? straggler - (straggler % PAGE_SIZES.ranks)),
    loadScores(dataset, chosen, totals),
  ]);
  Object.assign(view, { dataset: ranks.dataset, ranks, ...scores });
}

/** A dataset that has no result yet is shown with that of the last step that has. */
async function loadScores(dataset, chosen, totals) {
  const { job, name, state } = dataset;
  const progress = [totals.datasets_sealed, totals.datasets_failed, totals.datasets_scoring];
  const version = [totals.start_time_seconds, keyOf(dataset), state, ...progress].join();
  const { history } = await getOnce(version, "history", { job, name, limit: LARGEST_LIMIT });

  // Asking for a stored dataset's result reads it back from the journal, so that takes a click.
  const isOwn = dataset.rows !== null || (state === "stored" && chosen);
  const scored = isOwn ? dataset : history[0];
  if (!scored) return { history, result: null };
  const parameters = { ...identify({ ...scored, job, name }), points: CURVE_POINTS };
  const result = await getOnce(version, "result", parameters);
  if (["scoring", "stored"].includes(result.dataset.state)) forgetAnswers();
  return { history, result: result.metrics && result };
}

/** For answers that are large and seldom change. */
async function getOnce(version, route, parameters) {
  const key = JSON.stringify([version, parameters]);
  if (remembered.get(route)?.key === key) return remembered.get(route).answer;
  const answer = await get(route, parameters);
  remembered.set(route, { key, answer });
  return answer;
}

/** One page of a list, or its first if the list has become too short for that. */
async function page(list, parameters, from) {
  const size = PAGE_SIZES[list];
  const offset = /^\d{1,9}$/.test(from) ? Number(from) : 0;
  const items = [];
  let answer;
  do {
    const limit = Math.min(size - items.length, LARGEST_LIMIT);
    answer = await get(list, { ...parameters, offset: offset + items.length, limit });
    items.push(...answer[list]);
  } while (answer.next !== null && items.length < size);
  if (items.length === 0 && offset > 0) return page(list, parameters, 0);
  return { list, items, offset, size, total: answer.total, dataset: answer.dataset };
}
