// What the page shows, and what its controls change.

const WATCH_MS = 3000;
const PAGE_SIZE = 10;
const MOST_MATCHES = 1000;
const SHOWN_EVENTS = 50;
const MODES = {
  home: { heading: "Recommendations", action: "Add" },
  product: { heading: "Bought together", action: "View" },
  cart: { heading: "Bought together", action: "Add" },
};

// Kept for as long as the tab is open, so that a reload loses nothing. The key is not part of it.
const state = { mode: "home", user: "", history: [], product: [], cart: [], rules: [], maxRepeats: "" };
Object.assign(state, JSON.parse(sessionStorage.getItem("asrep")));
let model = null;
let matchCount = PAGE_SIZE;

/** The list in `state` that a chosen item joins. */
const chosenList = () => (state.mode === "home" ? "history" : state.mode);

function change(changes) {
  Object.assign(state, changes);
  sessionStorage.setItem("asrep", JSON.stringify(state));
  showState([]);
  recommend();
}

function choose({ item, title }) {
  const name = chosenList();
  change({ [name]: [...(name === "product" ? [] : state[name]), { item, title }] });
  byId("latest-text").textContent = `${name === "product" ? "Viewing" : `Added to the ${name}:`} ${title ?? item}`;
  byId("latest").hidden = false;
}

function showState(unknown) {
  const remove = (name) => (_, place) => change({ [name]: state[name].toSpliced(place, 1) });
  const { mode, history } = state;
  const hint = mode === "home" ? "Add items from the catalogue, oldest first." : "Add items on the home page.";
  fill("history", history.length ? "Oldest first." : hint, marked(history, unknown), "Remove", remove("history"));
  byId("clear").hidden = !history.length;
  byId("given-part").hidden = mode === "home";
  byId("similar-part").hidden = mode !== "product";
  if (mode !== "home") {
    byId("given-heading").textContent = mode === "cart" ? "Cart" : "Product";
    const note = state[mode].length ? "" : "Choose from the catalogue.";
    fill("given", note, marked(state[mode], unknown), "Remove", remove(mode));
  }
  byId("list-heading").textContent = MODES[mode].heading;
  showRules(state.rules, (place) => remove("rules")(null, place));
}

function listNote(list, asked) {
  if (!list.items.length) return "No item is eligible.";
  if (list.items[0].source === "fallback") {
    return `${asked ? "The model knows none of this, so" : "With no history,"} this is what is trending.`;
  }
  if (state.mode === "home") return "What is likely to come next.";
  const known = state[state.mode].some(({ item }) => !list.unknown.includes(item));
  return known ? "What else goes in this basket." : "With no known item here, this is what is likely to come next.";
}

function showStored(stored) {
  let note = "";
  if (!model.personal) note = "Stored histories are off, since this server has no API key.";
  else if (stored && !stored.events.length) note = "The model has no history for this customer.";
  else if (stored) note = `Stored events: ${stored.events.length.toLocaleString("en")}. Newest first.`;
  const events = (stored?.events ?? []).slice(-SHOWN_EVENTS).reverse();
  const remarkOf = ({ time, type }) => [time?.slice(0, 16).replace("T", " "), type].filter(Boolean).join(" · ");
  fill("stored", note, events.map((event) => ({ ...event, remark: remarkOf(event) })));
}

function showPriors(priors) {
  let note = "What the model imagines came before.";
  if (!state.history.length) note = "Items that the model imagines came before a short history.";
  else if (!priors?.items.length) note = "None for this history.";
  byId("priors-part").hidden = !priors;
  fill("priors", note, priors?.items);
}

function showModel(details) {
  const swapped = model && model.model_id !== details.model_id;
  if (swapped || !model) offerColumns(details.columns);
  model = details;
  const [users, items] = [model.users, model.items].map((count) => count.toLocaleString("en"));
  byId("details").textContent = `Model ${model.model_id} (${model.model}), ${users}\u00a0users, ${items}\u00a0items`;
  if (swapped) [search, recommend].forEach((update) => update());
}

async function loadLists() {
  const details = await ask("v1/model");
  const ids = (entries) => entries.map((entry) => entry.item);
  const [history, items] = [ids(state.history), state.mode === "home" ? [] : ids(state[state.mode])];
  const rules = { ...ruleFields(state.rules, state.maxRepeats), explain: details.personal || !state.user };
  const body = { ...rules, history, user: state.user || null };
  const [list, similar, stored, priors] = await Promise.all([
    items.length ? ask("v1/together", { ...body, items }) : ask("v1/recommend", body),
    state.mode === "product" && items.length ? ask("v1/similar", { ...rules, item: items[0] }) : null,
    details.personal && state.user ? ask(`v1/history?${new URLSearchParams({ user: state.user })}`) : null,
    details.priors ? ask("v1/priors", { history }) : null,
  ]);
  return { details, list, similar, stored, priors, asked: history.length || items.length || state.user };
}

const recommend = view(
  loadLists,
  ({ details, list, similar, stored, priors, asked }) => {
    showModel(details);
    const known = [...(stored?.events ?? []), ...state.history, ...state.product, ...state.cart];
    const { action } = MODES[state.mode];
    fill("recommendations", listNote(list, asked), withReasons(list, known), action, choose);
    fill("similar", "", similar?.items, action, choose);
    showState(list.unknown);
    showStored(stored);
    showPriors(priors);
  },
  (note) => {
    fill("recommendations", note);
    ["similar", "stored", "priors"].forEach((name) => fill(name, ""));
  },
);

const search = view(
  () => ask("page/search", { text: byId("search").value, count: matchCount }),
  ({ items, more }) => {
    fill("matches", items.length ? "Most frequent first." : "Nothing matches.", items, MODES[state.mode].action, choose);
    byId("more").hidden = !more || matchCount === MOST_MATCHES;
  },
);

const watch = view(() => ask("v1/model"), showModel);

function showMatches(count) {
  matchCount = Math.min(count, MOST_MATCHES);
  search();
}

function onSubmit(id, act) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

byId("search").oninput = () => showMatches(PAGE_SIZE);
byId("more").onclick = () => showMatches(2 * matchCount);
byId("clear").onclick = () => change({ history: [] });
byId("max-repeats").oninput = ({ target }) => target.validity.valid && change({ maxRepeats: target.value });
byId("modes").onchange = ({ target }) => {
  change({ mode: target.value });
  search();
};
onSubmit("customer", () => change({ user: byId("user").value.trim() }));
onSubmit("rule", () => {
  const [column, kind, value] = ["rule-column", "rule-kind", "rule-value"].map((id) => byId(id).value);
  change({ rules: [...state.rules, { column, kind, value }] });
  byId("rule-value").value = "";
});
onSubmit("unlock", () => {
  key = byId("key").value.trim();
  [search, recommend, watch].forEach((update) => update());
});

byId("user").value = state.user;
byId("max-repeats").value = state.maxRepeats;
byId("modes").elements.mode.value = state.mode;
change({});
search();

/** Notices a new model, or a server that has gone, while nobody touches the page. */
async function keepWatching() {
  if (!document.hidden && byId("unlock").hidden) await watch();
  setTimeout(keepWatching, WATCH_MS);
}
setTimeout(keepWatching, WATCH_MS);
