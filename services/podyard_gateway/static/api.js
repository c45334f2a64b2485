// The gateway's routes.

import { h } from "./dom.js";
import { session } from "./session.js";

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }

  /** Asking again may well succeed. */
  get passes() {
    return ["unavailable", "not_running", "rate_limited"].includes(this.code);
  }
}

const UNREACHABLE = { code: "unavailable", message: "The yard cannot be reached." };

const unreachable = () => Promise.reject(new Refusal(UNREACHABLE));

/** A response that is not a refusal. The operator acts for the org that it has chosen. */
export async function request(path, query = {}, options = {}) {
  const { token } = session;
  const given = Object.entries({ org: (session.me?.org === "" && session.chosen) || null, ...query });
  const search = new URLSearchParams(given.filter(([, value]) => (value ?? null) !== null));
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(`api/v1${path}?${search}`, { ...options, headers }).catch(
    unreachable,
  );
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const refusal = new Refusal(body.error ?? UNREACHABLE);
  if (response.status === 401 && token && token === session.token) session.end(refusal.message);
  throw refusal;
}

export const get = async (path, query) => (await request(path, query)).json().catch(unreachable);

export async function post(path, body, query) {
  const options = { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) };
  return (await request(path, query, options)).json().catch(unreachable);
}

/** Save a reply as a file. Its type is dropped, so that the browser cannot show it as a page. */
export async function download(path, query, name) {
  const blob = await (await request(path, query)).blob().catch(unreachable);
  const href = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
