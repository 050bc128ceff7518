// Whatever a metric has besides its main number: an array's elements, its parts, and its slices.

import { h } from "./dom.js";
import * as format from "./format.js";
import { scroller, theirs } from "./widgets.js";

const MOST_LISTED = 200;
const STRING_OR_SPECIAL = /"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN/g;

/** Returns null if it has nothing else. */
export function listing(name, metric, { open }) {
  const entries = entriesOf(metric);
  if (entries.length === 0) return null;
  const row = ([label, text]) =>
    h("tr", {}, h("th", { scope: "row" }, theirs(label)), h("td.number", {}, theirs(text)));
  const cut = entries.length > MOST_LISTED && `The first ${MOST_LISTED} of `;
  const table = h("table", {}, h("tbody", {}, entries.slice(0, MOST_LISTED).map(row)));
  return h(
    "details",
    { open: open ? "" : null },
    h("summary", {}, cut, format.plural(entries.length, "value")),
    scroller(`Values of ${name}`, table),
  );
}

function entriesOf({ value, parts = {}, slices = {}, published }) {
  if (published && value === undefined) return publishedEntries(published);
  return [
    ...(Array.isArray(value) ? value.entries() : []),
    ...Object.entries(parts),
    ...Object.entries(slices).map(([label, slice]) => [visible(label), slice.value]),
  ]
    .filter(([, entry]) => entry !== undefined)
    .map(([label, entry]) => [
      label,
      Array.isArray(entry) ? array([entry.length]) : format.json(entry),
    ]);
}

/** Quotes a label that HTML would show like another: one with controls, quotes or spare spaces. */
function visible(label) {
  if (!/^$|^ | $| {2}|["\p{Cc}]/u.test(label)) return label;
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(label).replace(/\p{Cc}|(?<= ) /gu, escaped);
}

const array = (shape) => `an array of ${shape.join(" × ")}`;

/** The Python package writes NaN bare, a dict as a list of pairs, and an array with its shape. */
function publishedEntries(text) {
  const flatten = (path, value) => {
    const pairs = Array.isArray(value) ? [...value.entries()] : value?.dict;
    if (pairs) return pairs.flatMap(([key, item]) => flatten([...path, key], item));
    const label = path.join(".") || "value";
    if (value?.shape) return [[label, array(value.shape)]];
    if (typeof value === "number") return [[label, format.value(value)]];
    return [[label, typeof value === "string" ? value : JSON.stringify(value)]];
  };
  try {
    const quote = (token) => (token.startsWith('"') ? token : `"${token}"`);
    return flatten([], JSON.parse(text.replace(STRING_OR_SPECIAL, quote)));
  } catch {
    return [["value", text]]; // a program in C may publish anything
  }
}
