// Calls the server. Addresses are relative, so that a proxy may add a prefix.
import { replaceKey, storedKey } from "./key.js";

const UNREACHABLE = "The server cannot be reached.";

export function modelPath(name, version, prefix = "api/v1") {
  return `${prefix}/models/${encodeURIComponent(name)}${version ? `/versions/${version}` : ""}`;
}

/** Return a successful response. A `quiet` call never asks for a key. */
export function call(path, { quiet = false, ...options } = {}) {
  return authorized(quiet, (headers) =>
    fetch(path, { ...options, headers: { ...options.headers, ...headers } }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
    }),
  );
}

export async function read(path, options) {
  return (await call(path, options)).json();
}

/** Null where the server knows of no such thing. */
export function readIfThere(path, options) {
  return read(path, options).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });
}

/** With an admin key alone, it needs none. */
export async function inferenceNeedsKey() {
  return (
    Boolean(storedKey()) &&
    fetch("v2").then(
      ({ status }) => status === 401,
      () => true,
    )
  );
}

/** Send a form, and return the answer's JSON. Only XMLHttpRequest tells how far an upload is. */
export async function upload(method, path, form, onProgress, signal) {
  const send = (headers) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = new XMLHttpRequest();
      request.open(method, path);
      for (const header of Object.entries(headers)) request.setRequestHeader(...header);
      request.upload.onprogress = (event) => onProgress(event.loaded, event.total);
      request.onload = () => resolve(new Response(request.response, { status: request.status }));
      request.onerror = async () => reject(new Error(await whyBroken(form)));
      request.onabort = () => reject(signal.reason);
      signal.addEventListener("abort", () => request.abort());
      request.send(form);
    });
  return (await authorized(false, send)).json();
}

/** A browser does not say. */
async function whyBroken(form) {
  const fails = (promise) =>
    promise.then(
      () => false,
      () => true,
    );
  for (const file of form.values()) {
    if (file instanceof File && (await fails(file.slice(0, 1).arrayBuffer())))
      return `${file.name} has changed or gone since you chose it. Choose it again.`;
  }
  return (await fails(fetch("v2/health/live"))) ? UNREACHABLE : "The upload broke off.";
}

/** Yield each server-sent event's JSON. EventSource is of no use, as it cannot send the key. */
export async function* events(path, options) {
  const reader = (await call(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines)
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}

async function authorized(quiet, send) {
  for (;;) {
    const key = storedKey();
    const response = await send(key ? { Authorization: `Bearer ${key}` } : {});
    if (response.ok) return response;
    // A key that opens inference alone gets 403 from the other routes.
    const wantsKey = response.status === 401 || (response.status === 403 && key);
    if (wantsKey && !quiet && (await replaceKey(key))) continue;
    const { error } = await response.json().catch(() => ({}));
    throw Object.assign(new Error(error ?? `The server answered ${response.status}.`), {
      status: response.status,
    });
  }
}
