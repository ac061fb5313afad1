// The shelves as the text of a shelves file.

/** JSON's escapes are TOML's too, but TOML also needs one for DEL. */
const tomlString = (text) => JSON.stringify(text.toWellFormed()).replaceAll("\x7f", "\\u007f");
const tomlKey = (name) => (/^[\w-]+$/.test(name) ? name : tomlString(name));
const tomlPair = ([name, value]) => `${tomlKey(name)} = ${tomlValue(value)}`;

function tomlValue(value) {
  if (Array.isArray(value)) return `[${value.map(tomlValue).join(", ")}]`;
  if (isTable(value)) return `{ ${Object.entries(value).map(tomlPair).join(", ")} }`;
  return typeof value === "string" ? tomlString(value) : String(value);
}

/** Which shelves a page asks for is up to the shop's own code, so that is only a comment. */
function tomlOf({ shelves, pages }) {
  const comments = Object.entries(TABS).map(([tab, { label }]) => `# ${label}: ${tomlValue(pages[tab])}`);
  const tables = Object.entries(shelves).map(([name, fields]) => [
    `[shelves.${tomlKey(name)}]`,
    ...Object.entries(fields).map(tomlPair),
  ]);
  return `${[comments, ...tables].map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

async function copyToml() {
  try {
    await navigator.clipboard.writeText(tomlOf(layout()));
    change({}, "Copied the shelves as TOML.");
  } catch {
    // Browsers give the clipboard only to pages on HTTPS or on this machine.
    getSelection().selectAllChildren(document.getElementById("toml"));
    change({}, "This browser does not let the page copy. The text is selected: copy it yourself.");
  }
}

function tomlView() {
  const saved = answer("file").value;
  const faulty = Object.keys(answer("preview").value?.faults ?? {});
  const tested = Object.keys(saved.experiments).length > 0;
  const replacing = `Shoppers see no change until this replaces the shelves in ${saved.file}.`;
  const discard = () => change({ edited: null, draft: null }, "Discarded your changes to the shelves.");
  return h(
    "section.panel",
    { id: "saving" },
    h(
      "div.heading",
      h("h2", "Keep these shelves"),
      state.edited && button("Discard changes", null, discard, { key: "discard" }),
      button("Copy as TOML", null, copyToml, { class: "primary" }),
    ),
    note(
      saved.file
        ? `${replacing}${tested ? " Keep its experiments." : ""}`
        : "Save this as shelves.toml, and start the server with --shelves shelves.toml.",
    ),
    faulty.length > 0 && h("p.warning", `The server would refuse it, for a fault in: ${faulty.join(", ")}.`),
    h("pre", { id: "toml", tabindex: 0, role: "group", "aria-label": "The shelves as TOML" }, tomlOf(layout())),
  );
}
