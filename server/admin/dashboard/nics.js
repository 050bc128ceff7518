// The aggregator's RDMA ports, which need no token.

import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, theirs } from "./widgets.js";

function portFigure({ nic, port, state, received_bytes: bytes, links, errors }) {
  const name = `${nic}:${port}`;
  return h(
    "div",
    { key: name },
    h("dt", {}, theirs(name), " ", badge(state)),
    h("dd", {}, format.bytes(bytes)),
    h("dd.detail", {}, `${format.plural(links, "link")} · ${format.plural(errors, "error")}`),
  );
}

/** Returns null if it has no such port. */
export function nicsPanel({ nics, failovers }) {
  if (nics.length === 0) return null;
  return h(
    "section.card.nics",
    { id: "nics" },
    h("header", {}, h("h2", {}, "NICs"), h("span.muted", {}, format.plural(failovers, "failover"))),
    h("dl.figures", {}, nics.map(portFigure)),
  );
}
