// Numbers as text. One locale, so that they read like those of the command line and the logs.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const shortest = new Intl.NumberFormat("en-US", { notation: "compact" });

export const count = (number) => whole.format(number);

export const compact = (number) => short.format(number);

export const rate = (rowsPerSecond) => `${compact(rowsPerSecond)} rows/s`;

export const rough = (number) => shortest.format(number);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Rounded down, so that 100% means all. */
export const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  const scaled = size / 1024 ** power;
  return `${Number(scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0))} ${units[power]}`;
}

export function duration(seconds) {
  const total = Math.max(Math.floor(seconds), 0);
  if (total < 60) return `${total} s`;
  if (total < 3600) return `${Math.floor(total / 60)} min ${total % 60} s`;
  if (total < 86400) return `${Math.floor(total / 3600)} h ${Math.floor(total / 60) % 60} min`;
  return `${Math.floor(total / 86400)} d ${Math.floor(total / 3600) % 24} h`;
}

export const latency = (seconds) =>
  seconds < 1 ? `${Math.ceil(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;

/** A metric's value, to four significant digits unless it is whole. */
export function value(number) {
  if (!Number.isFinite(number)) return number > 0 ? "∞" : number < 0 ? "−∞" : "NaN";
  const size = Math.abs(number);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return number.toExponential(3);
  return Number.isInteger(number) || size >= 1000 ? count(number) : number.toPrecision(4);
}

export const clock = (milliseconds) => new Date(milliseconds).toLocaleTimeString("en-GB");

/** With all the digits that tell it from its neighbours on an axis, and none of rounding's. */
export function tick(number) {
  const size = Math.abs(number);
  const notation = size >= 1e15 || (size > 0 && size < 1e-4) ? "scientific" : "compact";
  return number.toLocaleString("en-US", { notation, maximumSignificantDigits: 10 });
}

/** The API writes NaN as null, and infinities and the largest integers as text. */
export function number(json) {
  return json === "inf" ? Infinity : json === "-inf" ? -Infinity : Number(json ?? NaN);
}

export const json = (given) => value(number(given));
