// The shop's page: shelves of cards.

const HUES = 8; // as in page.css
const SHELF_KINDS = { recommend: "For the shopper", together: "Bought together", similar: "Similar items" };
const scores = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const headingOf = (name) => sentence(name.replaceAll(/[-_]/g, " "));
const canFill = (name) => questionOf(layout().shelves[name]) === "recommend" || givenItems().length > 0;

function previewBody() {
  const { shelves, pages } = layout();
  const at = state.at ? `${state.at}T23:59:59Z` : null;
  const names = pages[state.tab].filter(canFill);
  return { shelves, names, ...person(), history: state.history, items: givenItems(), at };
}

/** Without a picture, a tile has the item's initials, in a colour of its category. */
function tile({ item, title, category, image }) {
  if (PICTURES && image && !state.brokenPictures.includes(image)) {
    const onerror = () => {
      state.brokenPictures.push(image);
      render();
    };
    return h("span.tile.pictured", h("img", { key: image, src: image, alt: "", loading: "lazy", onerror }));
  }
  const hue = [...(category ?? item)].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 1009, 0) % HUES;
  const initials = ((title ?? item).match(/(?<!\p{L})\p{L}/gu) ?? []).slice(0, 2).join("");
  return h("span.tile", { class: `hue-${hue}`, "aria-hidden": "true" }, initials.toUpperCase());
}

const categoryView = ({ category }) => category && h("bdi.category", category.replaceAll("|", ", "));
const priceView = ({ price }) => typeof price === "number" && h("span.price", h("small", "Price "), money(price));

function reasonView({ reason, because, score }) {
  const [first, ...others] = reason === "bought before" ? [] : because.map(nameOf);
  const behind = first && [
    ["boosted", "new"].includes(reason) ? ", and suits " : reason === "similar" ? " to " : " ",
    h("bdi", first),
  ];
  return h(
    "details.reason",
    { class: ["pinned", "boosted", "new"].includes(reason) && "ruled" },
    h("summary", sentence(reason ?? "details"), behind, others.length > 0 && `, and ${others.length} more`),
    h(
      "ul",
      others.map((name) => h("li", h("bdi", name))),
    ),
    h("p", `Score ${scores(score)}, within this shelf`),
  );
}

/** The first place that no pin has. */
function freePlace(shelf) {
  const taken = new Set(layout().shelves[shelf].pin?.map(({ position }) => position));
  let place = 1;
  while (taken.has(place)) place++;
  return place;
}

function cardView(shelf, listed, place) {
  const { item } = listed;
  const [card, name] = [cardOf(item), nameOf(item)];
  const pin = () => addRule(shelf, entry("pin", { item, position: freePlace(shelf) }));
  const deny = () => addRule(shelf, entry("deny", item));
  return h(
    "li.card",
    tile(card),
    h("span.place", { "aria-hidden": "true" }, place + 1),
    h("button.title", { type: "button", "aria-label": `View ${name}`, onclick: () => view(item) }, h("bdi", name)),
    card.title && h("bdi.id", item),
    categoryView(card),
    Object.entries(listed.fields ?? {}).map(([column, value]) => h("bdi.field", `${column}: ${value ?? "none"}`)),
    reasonView(listed),
    h(
      "div.buy",
      priceView(card),
      button("Add", name, () => add(item)),
    ),
    state.draft?.shelf === shelf && h("div.actions", button("Pin", name, pin), button("Hide", name, deny)),
  );
}

/** It has the controls of a card, so that the keyboard's focus stays in its place while a list loads. */
function blankCard(shelf) {
  const idle = (tag, label) => h(tag, { type: "button", "aria-disabled": "true", "aria-label": "Loading" }, label);
  return h(
    "li.card",
    { class: "blank" },
    h("span.tile"),
    idle("button.title"),
    h("div.buy", idle("button", "Add")),
    state.draft?.shelf === shelf && h("div.actions", idle("button", "Pin"), idle("button", "Hide")),
  );
}

/** What a list really is, which need not be what its shelf asks for. */
function listNote(fields, list) {
  const question = questionOf(fields);
  const given = question === "similar" ? givenItems().slice(0, 1) : givenItems();
  const anyone = state.history.length > 0 || Object.keys(person()).length > 0;
  if (!list.items.length) {
    if (fields.only_repeats && !anyone) return "Empty, since this shopper has no history.";
    return "Empty: no item is left by its rules and the shelves above.";
  }
  const trending = list.items[0].source === "fallback";
  const instead = `this is what is ${trending ? "trending" : "likely to come next"}.`;
  if (question !== "recommend" && given.every((item) => list.unknown.includes(item))) {
    return `The model does not know ${state.tab === "cart" ? "these items" : "this product"}, so ${instead}`;
  }
  if (trending)
    return `${anyone || question !== "recommend" ? "The model has nothing to go by," : "With no history,"} ${instead}`;
  if (fields.only_repeats) return "What this shopper is likely to buy again.";
  return {
    recommend: "What is likely to come next.",
    together: "What else goes in the basket.",
    similar: "What is most alike.",
  }[question];
}

function listView(name, fields) {
  const { value, fault } = answer("preview");
  const [list, own] = [value?.lists, value?.faults].map((all) => Object.hasOwn(all ?? {}, name) && all[name]);
  if (own) return faultNote(own);
  if (!canFill(name))
    return note(`Choose ${state.tab === "cart" ? "items for the cart" : "a product"} from the catalogue.`);
  if (fault) return awaited("preview");
  const cards = list
    ? list.items.map((each, place) => cardView(name, each, place + (fields.offset ?? 0)))
    : Array.from({ length: Math.min(fields.k ?? 10, 50) }, () => blankCard(name));
  return [
    note(list ? listNote(fields, list) : "Loading…"),
    list && list.warnings.map((warning) => h("p.warning", warning)),
    cards.length > 0 && h("ol.cards", busy("preview"), cards),
  ];
}

/** A shelf that is on no page is dropped, unless the server's file has it. */
function editPage(names, said, shelves = layout().shelves) {
  const pages = { ...layout().pages, [state.tab]: names };
  const used = [...Object.values(pages).flat(), ...Object.keys(answer("file").value.shelves)];
  edit({ pages, shelves: Object.fromEntries(Object.entries(shelves).filter(([name]) => used.includes(name))) }, said);
}

function shelfView(name, place, names) {
  const [fields, heading, open] = [layout().shelves[name], headingOf(name), state.draft?.shelf === name];
  const toggle = () => change({ draft: open ? null : newDraft(name) });
  const raise = () => editPage(names.toSpliced(place - 1, 2, name, names[place - 1]), `Moved up: ${heading}`);
  const remove = () => editPage(names.toSpliced(place, 1), `Taken off this page: ${heading}`);
  const tests = Object.entries(answer("file").value.experiments).filter(([, { shelves }]) => shelves?.includes(name));
  return h(
    "section.shelf",
    { key: `shelf ${name}`, "data-shelf": name, "aria-label": heading },
    h(
      "div.heading",
      h("h2", h("bdi", heading)),
      open && button("Take off", heading, remove, { key: "remove" }),
      open && place > 0 && button("Move up", heading, raise, { key: "raise" }),
      button("Rules", `of ${heading}`, toggle, { "aria-expanded": String(open) }),
    ),
    rulesView(name, open),
    tests.map(([test]) => note(`In the experiment “${test}”, shoppers may see something else here.`)),
    listView(name, fields),
  );
}

function addShelf() {
  const { name: typed, question } = state.newShelf;
  const [name, { shelves, pages }] = [typed.trim(), layout()];
  const known = Object.hasOwn(shelves, name);
  const fields = known ? shelves[name] : { question: state.tab === "home" ? "recommend" : question, k: 6 };
  let fault = "";
  if (!name) fault = "Give the shelf a name, such as new-in.";
  else if (pages[state.tab].includes(name)) fault = "This page has that shelf already.";
  else if (state.tab === "home" && questionOf(fields) !== "recommend") fault = "That shelf needs a product or a cart.";
  change({ newShelf: { name: fault ? typed : "", question, fault } });
  if (!fault) editPage([...pages[state.tab], name], `Added the shelf ${name}`, { ...shelves, [name]: fields });
}

function newShelfView() {
  const { name, question, fault } = state.newShelf;
  const set =
    (field) =>
    ({ target }) =>
      change({ newShelf: { ...state.newShelf, [field]: target.value, fault: "" } });
  const { shelves, pages } = layout();
  const elsewhere = Object.keys(shelves).filter((each) => !pages[state.tab].includes(each));
  const asksKind = state.tab !== "home" && !Object.hasOwn(shelves, name.trim());
  return form(
    { id: "new-shelf", class: "fields" },
    addShelf,
    labelled(
      "Name of another shelf",
      h("input", { value: name, list: "other-shelves", autocomplete: "off", oninput: set("name") }),
    ),
    h(
      "datalist",
      { id: "other-shelves" },
      elsewhere.map((value) => h("option", { value })),
    ),
    asksKind && labelled("It lists", choice(Object.entries(SHELF_KINDS), question, set("question"))),
    h("button", "Add shelf"),
    faultNote(fault),
  );
}

function shelvesView() {
  const saved = answer("file").value;
  const outdated = state.edited && state.edited.basis !== JSON.stringify(saved.shelves);
  return h(
    "main",
    { id: "shelves", tabindex: -1 },
    saved.fault &&
      h("p.warning", `The server keeps its last good shelves, as it refused the newer file. ${saved.fault}`),
    outdated && h("p.warning", "The server's shelves have changed since you began to edit these."),
    state.tab !== "home" && givenView(),
    layout().pages[state.tab].map(shelfView),
    newShelfView(),
    tomlView(),
  );
}
