// The key lives in this tab's session storage, and leaves it only in a header.

const KEY = "turnfold.key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const dropKey = () => sessionStorage.removeItem(KEY);

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function get(path, parameters = {}) {
  return send(`${path}?${search(parameters)}`, {});
}

export function post(path, body) {
  return send(path, { method: "POST", body: JSON.stringify(body) });
}

export function search(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
}

async function send(path, options) {
  const key = sessionStorage.getItem(KEY);
  if (!/^[!-~]+$/.test(key)) throw new Refusal("That is not a key. Paste it again, with nothing around it.", 401);
  let response;
  try {
    const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
    response = await fetch(`../v1/${path}`, { ...options, headers, cache: "no-store" });
  } catch {
    throw new Refusal("The server did not answer. Check that `turnfold serve` is running.", 0);
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Refusal(body?.error?.message ?? `The server answered with status ${response.status}.`, response.status);
}
