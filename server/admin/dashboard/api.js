// The aggregator's JSON API. Paths are relative, so that a proxy may serve it under a prefix.

const TIMEOUT_MS = 10_000;
const TOKEN = "muster-token";

/** An answer other than 200. Its status is 0 if there was none, or none that makes sense. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let token = null;

// The token lasts as long as the tab. Where storage is forbidden, it lasts as long as the page.
try {
  if (isSecureContext) token = sessionStorage.getItem(TOKEN);
} catch {}

export const hasToken = () => token !== null;

export function setToken(text) {
  token = text;
  try {
    if (text === null) sessionStorage.removeItem(TOKEN);
    else sessionStorage.setItem(TOKEN, text);
  } catch {}
}

/** Parameters that are null or undefined are left out. Throws only a Refusal. */
export async function get(route, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  const query = given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  let response, body;
  try {
    response = await fetch(`api/v1/${route}${query && "?"}${query}`, {
      headers: route === "totals" ? {} : { Authorization: `Bearer ${token}` },
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    body = await response.json();
  } catch (error) {
    throw new Refusal(0, error.message);
  }
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}
