// Drawing lists. Ids and titles come from the shop's files, so they enter the page only as text nodes.

const scores = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const nameOf = (entry) => entry.title ?? entry.item;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function button(label, about, onClick) {
  const node = element("button", "", label);
  node.type = "button";
  node.ariaLabel = `${label} ${about}`;
  // The second click of a double click lands on whichever row has moved into this one's place.
  node.onclick = (event) => event.detail > 1 || onClick();
  return node;
}

/** Fills the list `name` and its note. An entry has an item, and perhaps a title, a remark and a score. */
function fill(name, note, entries = [], action, onClick) {
  byId(`${name}-note`).textContent = note;
  const rows = entries.map((entry, place) => {
    const label = element("div", "", element("bdi", "title", nameOf(entry)));
    label.title = nameOf(entry); // the row shows two lines at most
    if (entry.title) label.append(element("bdi", "id", entry.item));
    if (entry.remark) label.append(element("bdi", "remark", entry.remark));
    const row = element("li", entry.unknown ? "unknown" : "", label);
    if ("score" in entry) row.append(element("span", "score", scores.format(entry.score)));
    if (action) row.append(button(action, nameOf(entry), () => onClick(entry, place)));
    return row;
  });
  byId(name).replaceChildren(...rows);
}

/** The entries of an answer, each with its reason in words. `known` are entries that give titles. */
function withReasons(answer, known) {
  const names = new Map(known.map((entry) => [entry.item, nameOf(entry)]));
  return answer.items.map((entry) => {
    const because = entry.reason === "bought before" ? [] : entry.because.map((item) => names.get(item) ?? item);
    return { ...entry, remark: [entry.reason, because.join("; ")].filter(Boolean).join(": ") };
  });
}

/** The entries, with a mark on those whose items are among `unknown`. */
function marked(entries, unknown) {
  const remark = "Unknown to this model, so it is skipped.";
  return entries.map((entry) => (unknown.includes(entry.item) ? { ...entry, unknown: true, remark } : entry));
}
