// The form for rules. A rule is {column, kind, value}; `kind` is a key of KINDS.

const KINDS = {
  in: { label: "is", fits: ["text", "number"] },
  not: { label: "is not", fits: ["text", "number"] },
  min: { label: "is at least", fits: ["number"] },
  max: { label: "is at most", fits: ["number"] },
  per: { label: "at most this many per value", fits: ["text", "number"] },
};

/** The fields of a request that these rules make. Columns are the shop's words, so they key Maps. */
function ruleFields(rules, maxRepeats) {
  const [conditions, limits] = [new Map(), new Map()];
  for (const { column, kind, value } of rules) {
    const condition = conditions.get(column) ?? {};
    if (kind === "per") limits.set(column, Number(value));
    else if (kind === "min" || kind === "max") conditions.set(column, { ...condition, [kind]: Number(value) });
    else conditions.set(column, { ...condition, [kind]: [...(condition[kind] ?? []), value] });
  }
  const [filter, max_per] = [conditions, limits].map((each) => Object.fromEntries(each));
  return { filter, max_per, max_repeats: maxRepeats === "" ? null : Number(maxRepeats) };
}

function offerColumns(columns) {
  const [column, kind, value] = ["rule-column", "rule-kind", "rule-value"].map(byId);
  const setValueType = () => {
    const numeric = ["min", "max", "per"].includes(kind.value);
    const whole = kind.value === "per";
    Object.assign(value, { type: numeric ? "number" : "text", step: whole ? "1" : "any", min: whole ? "1" : "" });
  };
  const offerKinds = () => {
    const fitting = Object.entries(KINDS).filter(([, { fits }]) => fits.includes(columns[column.selectedIndex]?.kind));
    kind.replaceChildren(...fitting.map(([name, { label }]) => new Option(label, name)));
    setValueType();
  };
  column.replaceChildren(...columns.map(({ name }) => new Option(name, name)));
  [column.onchange, kind.onchange] = [offerKinds, setValueType];
  byId("rule").hidden = !columns.length;
  byId("no-columns").hidden = Boolean(columns.length);
  offerKinds();
}

function showRules(rules, onRemove) {
  const entries = rules.map(({ column, kind, value }) => ({
    item: kind === "per" ? `At most ${value} per ${column}` : `${column} ${KINDS[kind].label} ${value}`,
  }));
  fill("rules", "", entries, "Remove", (_, place) => onRemove(place));
}
