"use strict";
// Ids and titles come from the shop's files, so they enter the page only as text nodes.

const byId = (id) => document.getElementById(id);
const scores = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
let key = "";
let chosen = [];

async function ask(path, body) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const locked = response.status === 401;
  byId("unlock").hidden = !locked;
  document.querySelector("main").hidden = locked;
  if (locked) throw new Error(key ? "That key is wrong." : "");
  if (response.ok) return response.json();
  const fault = await response.json().catch(() => ({})); // a proxy's own errors are not JSON
  throw new Error(fault.detail ?? `The server answered with status ${response.status}.`);
}

const faults = new Map();

// Answers can arrive out of order, so only those to the latest call are shown.
function view(load, show) {
  let latest = 0;
  return async () => {
    const call = ++latest;
    let fault = "";
    try {
      const answer = await load();
      if (call === latest) show(answer);
    } catch (error) {
      fault = error.message;
    }
    if (call !== latest) return;
    faults.set(load, fault);
    const text = [...faults.values()].find(Boolean) ?? "";
    Object.assign(byId("fault"), { textContent: text, hidden: !text });
  };
}

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function fill(name, note, entries, action, onClick) {
  byId(`${name}-note`).textContent = note;
  const rows = entries.map((entry, place) => {
    const label = element("div", "", element("bdi", "title", entry.title ?? entry.item));
    label.title = entry.title ?? entry.item; // the row shows two lines at most
    if (entry.title) label.append(element("bdi", "id", entry.item));
    const row = element("li", "", label);
    if ("score" in entry) row.append(element("span", "score", scores.format(entry.score)));
    if (action) {
      const button = element("button", "", action);
      button.ariaLabel = `${action} ${entry.title ?? entry.item}`;
      button.onclick = () => onClick(entry, place);
      row.append(button);
    }
    return row;
  });
  byId(name).replaceChildren(...rows);
}

const add = ({ item, title }) => setHistory([...chosen, { item, title }]);

function setHistory(entries) {
  chosen = entries;
  byId("clear").hidden = !chosen.length;
  const note = chosen.length ? "Oldest first." : "Add items from the catalogue, oldest first.";
  fill("history", note, chosen, "Remove", (_, place) => setHistory(chosen.toSpliced(place, 1)));
  recommend();
}

const search = view(
  () => ask("page/search", { text: byId("search").value }),
  ({ items }) => fill("matches", items.length ? "Most frequent first." : "Nothing matches.", items, "Add", add),
);

const recommend = view(
  async () => {
    const body = { history: chosen.map((entry) => entry.item) };
    const model = await ask("v1/model");
    return Promise.all([model, ask("v1/recommend", body), model.priors ? ask("v1/priors", body) : null]);
  },
  ([model, list, priors]) => {
    const [users, items] = [model.users, model.items].map((count) => count.toLocaleString("en"));
    byId("details").textContent = `Model ${model.model_id} (${model.model}), ${users}\u00a0users, ${items}\u00a0items`;

    let note = "What is likely to come next.";
    if (!list.items.length) note = "No item is eligible.";
    else if (list.items[0].source === "fallback") note = "With no history, this is what is trending.";
    fill("recommendations", note, list.items, "Add", add);

    if (!priors) note = "This model generates none for a request.";
    else if (!chosen.length) note = "Items that the model imagines came before a short history.";
    else if (!priors.items.length) note = "None for this history.";
    else note = "What the model imagines came before.";
    fill("priors", note, priors?.items ?? []);
  },
);

function start() {
  setHistory(chosen);
  search();
}

byId("search").oninput = search;
byId("clear").onclick = () => setHistory([]);
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  start();
};
start();
