// Talking to the server: the key, time-outs, and trying again until it answers.

const byId = (id) => document.getElementById(id);
const TIMEOUT_MS = 8000;
const RETRY_MS = 2000;
let key = "";

/** A fault that may pass by itself, so that the request is worth repeating. */
class PassingFault extends Error {}

/** A header holds bytes, so the key goes as those of its UTF-8. */
const authorization = () => `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;

async function ask(path, body) {
  let response, answer;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(key && { Authorization: authorization() }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    // A proxy's own errors are not JSON.
    answer = await (response.ok ? response.json() : response.json().catch(() => ({})));
  } catch (error) {
    const slow = error.name === "TimeoutError";
    throw new PassingFault(slow ? "The server did not answer in time." : "The server cannot be reached.");
  }
  const locked = response.status === 401;
  byId("unlock").hidden = !locked;
  document.querySelector("main").hidden = locked;
  if (locked) throw new Error(key ? "That key is wrong." : "");
  if (response.ok) return answer;
  const Fault = response.status >= 500 ? PassingFault : Error;
  throw new Fault(answer.detail ?? `The server answered with status ${response.status}.`);
}

const faults = new Map();

function showFault(source, message) {
  faults.set(source, message);
  const text = [...faults.values()].find(Boolean) ?? "";
  Object.assign(byId("fault"), { textContent: text, hidden: !text });
}

/**
 * Returns a function that loads and shows one part of the page. Answers can arrive out of order, so only the
 * latest call's is shown. After a fault, `clear` takes away what is no longer current.
 */
function view(load, show, clear = () => {}) {
  let latest = 0;
  return async function update() {
    const call = ++latest;
    try {
      const answer = await load();
      if (call !== latest) return;
      show(answer);
      showFault(load, "");
    } catch (error) {
      if (call !== latest) return;
      const passing = error instanceof PassingFault;
      clear(passing ? "No current list. Trying again…" : "No list, because of the fault above.");
      showFault(load, error.message);
      if (passing) setTimeout(() => call === latest && update(), RETRY_MS);
    }
  };
}
