// Who is shopping, what they have before them, and the catalogue to choose from.

const MOST_MATCHES = 1000;

/** A server without a journal knows no visitors. */
function person() {
  const ids = [
    ["user", state.user],
    ["visitor", answer("model").value?.journal ? state.visitor : ""],
  ];
  return Object.fromEntries(ids.map(([name, id]) => [name, id.trim()]).filter(([, id]) => id));
}

/** The items that need a card, besides those that the server lists. */
function namedItems() {
  const ruled = Object.values(layout().shelves).flatMap((fields) => rulesOf(fields).map(itemOf));
  return [...new Set([...state.history, ...state.product, ...state.cart, ...ruled])].filter((item) => item !== null);
}

function add(item) {
  const list = state.tab === "home" ? "history" : "cart";
  if (list === "cart" && state.cart.includes(item)) change({}, `Already in the cart: ${nameOf(item)}`);
  else change({ [list]: [...state[list], item] }, `Added to the ${list}: ${nameOf(item)}`);
}

function view(item) {
  change({ tab: "product", product: [item] }, `Viewing: ${nameOf(item)}`);
  jumpTo("product");
}

function rowView(card, remark, ...actions) {
  const { item, title } = card;
  const text = h(
    "div",
    h("bdi.title", title ?? item),
    title && h("bdi.id", item),
    categoryView(card),
    priceView(card),
    remark,
  );
  return h("li", text, actions);
}

/** The items of `state[list]`, each of which can be removed. */
function chosenView(list) {
  const rows = state[list].map((item, place) => {
    const remove = () =>
      change({ [list]: state[list].toSpliced(place, 1) }, `Removed from the ${list}: ${nameOf(item)}`);
    const unknown = answer("cards").value?.unknown.includes(item);
    const remark = unknown && h("span.unknown", "Unknown to this model, so it is skipped.");
    const row = rowView(cardOf(item), remark, button("Remove", nameOf(item), remove));
    return list === "history" ? row : h("li", tile(cardOf(item)), row.children);
  });
  return h("ol.rows", rows);
}

/** The product or the cart, above the shelves. */
function givenView() {
  const { tab } = state;
  return h(
    "section.panel.given",
    { id: tab, tabindex: -1 },
    h("h2", sentence(tab)),
    !state[tab].length &&
      note(tab === "cart" ? "The cart is empty." : "Choose one from the catalogue, or by a card's title."),
    chosenView(tab),
  );
}

function storedView() {
  if (!Object.keys(person()).length) return note("With no id, the shopper is a guest.");
  if (!answer("model").value.personal)
    return note("Stored histories and their reasons are off, since this server has no API key.");
  const { value } = answer("stored");
  if (!value) return awaited("stored");
  const { events, user } = value;
  const shown = events.slice(-state.eventCount).reverse();
  const all = shown.length === events.length;
  const known = !person().user && !user.includes(person().visitor) && `This visitor has logged in as ${user}.`;
  const remarkOf = ({ time, type }) =>
    h("span.when", [time?.slice(0, 16).replace("T", " "), type].filter(Boolean).join(" · "));
  const total = counted(events.length, "stored event");
  return [
    events.length > 0 && note(known),
    note(
      !events.length
        ? "Nothing is stored under this id."
        : all
          ? `${total}, newest first.`
          : `The newest ${shown.length} of ${total}.`,
    ),
    h(
      "ol.rows",
      { ...busy("stored"), tabindex: 0, "aria-label": "Stored events" },
      shown.map((event) => rowView(event, remarkOf(event))),
    ),
    !all && button("Show more", "events", () => change({ eventCount: 2 * shown.length })),
  ];
}

function personView() {
  const fresh = { eventCount: PAGE_SIZE };
  const setDay = ({ target }) => {
    const at = target.validity.badInput ? null : target.value;
    if (at !== state.at) change({ at });
  };
  return h(
    "section.panel",
    h("h2", "Shopper"),
    h(
      "div.fields",
      labelled("Customer", bound("user", { placeholder: "An id" }, fresh)),
      answer("model").value.journal && labelled("Visitor", bound("visitor", { placeholder: "A cookie" }, fresh)),
      labelled("On the day", h("input", { type: "date", value: state.at ?? "", oninput: setDay, onblur: setDay })),
      state.at === null && faultNote("The date is incomplete or does not exist, so the page is today's."),
    ),
    h("div", { id: "stored", tabindex: -1 }, storedView()),
  );
}

function historyView() {
  const priors = answer("priors").value?.items ?? [];
  const clear = () => change({ history: [] }, "Cleared the history.");
  return h(
    "section.panel",
    h(
      "div",
      { id: "history", tabindex: -1 },
      h("div.heading", h("h2", "History"), state.history.length > 0 && button("Clear", "the history", clear)),
      note(
        state.history.length
          ? "Oldest first, after any stored events."
          : "Add items on the home page to see the shelves change.",
      ),
      chosenView("history"),
    ),
    priors.length > 0 &&
      h(
        "div",
        { id: "priors" },
        note("What the model imagines came before:"),
        h(
          "ol.rows",
          priors.map((prior) => rowView(prior)),
        ),
      ),
  );
}

function catalogueView() {
  const { value } = answer("matches");
  const [action, act] = state.tab === "product" ? ["View", view] : ["Add", add];
  const rows = value?.cards.map((card) =>
    rowView(
      card,
      null,
      button(action, card.title ?? card.item, () => act(card.item)),
    ),
  );
  const more = () => change({ matchCount: Math.min(2 * rows.length, MOST_MATCHES) });
  const props = { type: "search", maxlength: 200, placeholder: "Title, category or id" };
  return h(
    "section.panel",
    { id: "catalogue" },
    h("h2", h("label", { for: "search" }, "Catalogue")),
    bound("search", props, { matchCount: PAGE_SIZE }),
    awaited("matches") || note(rows.length ? "Most frequent first." : "Nothing matches."),
    h("ol.rows", busy("matches"), rows),
    value?.more &&
      (rows.length < MOST_MATCHES
        ? button("Show more", "items", more, { key: rows.length })
        : note("There are more. Narrow the search.")),
  );
}

const shopperView = () => h("aside", { id: "shopper", tabindex: -1 }, personView(), catalogueView(), historyView());
