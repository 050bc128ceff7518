// Asks the aggregator once a second, and draws the page from its last answers.

import { Refusal, get, hasToken, setToken } from "./api.js";
import { datasetPanel } from "./dataset.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { forgetAnswers, load } from "./load.js";
import { metricsPanel } from "./metrics.js";
import { navigation } from "./navigation.js";
import { nicsPanel } from "./nics.js";
import { overview, recordThroughput } from "./overview.js";
import { here, linkTo } from "./place.js";
import { badge, notice } from "./widgets.js";
import { workersPanel } from "./workers.js";

const INTERVAL_MS = 1000;
const WRONG_TOKEN = "This aggregator does not accept that token. Check that all of it was copied.";

const state = {
  totals: null,
  view: null, // what `load` gave
  answeredAt: null,
  unreachable: false,
  problem: null, // a refusal that has no better place on the page
  tokenProblem: null,
};
let round = 0; // answers to an earlier one are dropped
let timer;

async function refresh() {
  const mine = ++round;
  clearTimeout(timer);
  if (document.hidden) return;
  try {
    const totals = await get("totals");
    if (mine !== round) return;
    Object.assign(state, { totals, answeredAt: Date.now(), unreachable: false });
    if (!isRecovering()) recordThroughput(totals);
    const view = hasToken() && !isRecovering() ? await load(here(), totals) : state.view;
    if (mine !== round) return;
    // Once on show, a job stays there, whatever the others do.
    if (view?.job && !here().job) history.replaceState(null, "", linkTo({ job: view.job.job }));
    Object.assign(state, { view, problem: null });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (mine !== round) return;
    if (error.status === 401) signOut(WRONG_TOKEN);
    else if (error.status === 0) state.unreachable = true;
    else state.problem = error.message;
  } finally {
    if (mine === round) timer = setTimeout(refresh, INTERVAL_MS);
  }
  draw();
}

const isRecovering = () => state.totals?.rows_received === undefined;

function signIn(event) {
  event.preventDefault();
  // It may have been copied from the address file, with its name.
  const token = event.target.elements.token.value.trim().replace(/^MUSTER_TOKEN=/, "");
  const fitsInHeader = /^[!-~]{1,1024}$/.test(token);
  state.tokenProblem = fitsInHeader ? null : WRONG_TOKEN;
  if (fitsInHeader) setToken(token);
  draw();
  refresh();
}

function signOut(tokenProblem) {
  setToken(null);
  forgetAnswers();
  Object.assign(state, { view: null, tokenProblem });
}

function leave() {
  signOut(null);
  history.replaceState(null, "", location.pathname);
  draw();
  document.getElementById("token").focus();
  refresh();
}

function status() {
  if (state.unreachable) return "unreachable";
  if (!state.totals) return "connecting";
  if (isRecovering()) return "recovering";
  return state.totals.ready ? "live" : "draining";
}

function masthead() {
  const { version, start_time_seconds: startedAt } = state.totals ?? {};
  const since = new Date(startedAt * 1000).toLocaleString("en-GB", {
    dateStyle: "medium",
    timeStyle: "short",
  });
  return h(
    "header.masthead",
    {},
    h("h1", {}, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Muster"),
    h(
      "span.muted",
      {},
      [location.host, version, startedAt && `up since ${since}`].filter(Boolean).join(" · "),
    ),
    h("span", { id: "status", role: "status" }, badge(status())),
    state.view && h("button", { id: "sign-out", onclick: leave }, "Forget token"),
  );
}

function banner() {
  if (state.unreachable) {
    const age = state.answeredAt && `What is shown is from ${format.clock(state.answeredAt)}. `;
    return notice("bad", "The aggregator is not answering.", age, "This page keeps trying.");
  }
  if (status() === "recovering") {
    return notice("warn", "The aggregator is reading its journal.", "Its jobs will be back soon.");
  }
  return state.problem && notice("bad", "The aggregator refused a request:", state.problem);
}

function tokenForm() {
  return h(
    "form.card.sign-in",
    { onsubmit: signIn },
    h("h2", {}, "Jobs need a token"),
    h(
      "p.muted",
      {},
      ["A job’s ", h("code", {}, "MUSTER_TOKEN"), " shows that job, and the one from "],
      [h("code", {}, "muster token --admin"), " shows all. Only this tab keeps it."],
    ),
    h(
      "div.field",
      {},
      // With no name, it could not end up in a URL even if the form were submitted.
      h("input", {
        id: "token",
        type: "password",
        required: "",
        autocomplete: "off",
        placeholder: "Token",
        "aria-label": "Token",
        "aria-describedby": "token-problem",
        "aria-invalid": state.tokenProblem !== null,
      }),
      h("button.primary", {}, "Show jobs"),
    ),
    h("p.problem", { id: "token-problem", role: "alert" }, state.tokenProblem),
  );
}

// Shown in place of the form where a token would cross the network in the clear.
function tunnelAdvice() {
  const port = location.port || 80;
  return h(
    "section.card.sign-in",
    { id: "not-secure" },
    h("h2", {}, "Jobs need a secure connection"),
    h(
      "p.muted",
      {},
      "This page came over plain HTTP, so anyone on the way could read a token. Run ",
      [h("code", {}, `ssh -L 7118:127.0.0.1:${port} ${location.hostname}`), " or "],
      [h("code", {}, "kubectl port-forward muster-0 7118"), ", and open "],
      [h("code", {}, "http://127.0.0.1:7118/"), ". Or put an HTTPS proxy in front."],
    ),
  );
}

function jobs(view) {
  const empty = (text) => h("p.card.empty", {}, text);
  if (view.jobs.total === 0) return empty("No job has connected yet.");
  return h(
    "div.columns",
    {},
    navigation(view),
    h(
      "div.stack",
      {},
      view.missing && notice("warn", "That cannot be shown:", view.missing),
      view.dataset && [datasetPanel(view), metricsPanel(view)],
      !view.dataset && !view.missing && empty("This job has opened no dataset yet."),
      view.job && workersPanel(view),
    ),
  );
}

function draw() {
  render(
    document.getElementById("page"),
    masthead(),
    h("div.banner", { id: "banner", role: "alert" }, banner()),
    h(
      "main.stack",
      { class: (state.unreachable || isRecovering()) && "stale" },
      !isRecovering() && [overview(state.totals), nicsPanel(state.totals)],
      state.view ? jobs(state.view) : isSecureContext ? tokenForm() : tunnelAdvice(),
    ),
  );
}

addEventListener("redraw", draw);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
if (!hasToken()) draw();
refresh();
