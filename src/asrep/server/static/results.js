// The results of experiments. The verdict and its caveats are the server's own sentences, as in `asrep results`.

const CHART = { width: 360, height: 190, left: 48, right: 8, top: 10, bottom: 24 };
const ARM_COLOURS = 4; // as in page.css

const whole = (number) => number.toLocaleString("en");
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;
const gain = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" })
  .format;
const known = (format, number) => (typeof number === "number" ? format(number) : "–");

/** The first cell of each row names it. On a phone each figure has a line of its own, with its heading. */
function tableView(label, headings, rows) {
  const cellOf = (cell, place) => h("td", { "data-heading": headings[place + 1] }, cell);
  const rowOf = ([name, ...cells]) => h("tr", h("th", { scope: "row" }, h("bdi", name)), cells.map(cellOf));
  return h(
    "table",
    { "aria-label": label },
    h(
      "thead",
      h(
        "tr",
        headings.map((each) => h("th", { scope: "col" }, each)),
      ),
    ),
    h("tbody", rows.map(rowOf)),
  );
}

/** Round numbers at even steps, zero among them, that cover `low` to `high`. */
function ticksOf(low, high, least) {
  const rough = Math.max((high - low) / 5, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [first, last] = [Math.floor(low / step), Math.max(Math.ceil(high / step), 1)];
  return Array.from({ length: last - first + 1 }, (_, place) => (first + place) * step);
}

/** Each line has a `name`, a `colour` and `values` by day, and perhaps a band from `low` to `high`. */
function chartView(caption, dates, ticks, format, lines) {
  const { width, height, left, right, top, bottom } = CHART;
  const [least, most] = [ticks[0], ticks.at(-1)];
  const x = (day) => left + (width - left - right) * (dates.length > 1 ? day / (dates.length - 1) : 0.5);
  const y = (value) => top + ((height - top - bottom) * (most - value)) / (most - least);
  const points = (values) => values.flatMap((value, day) => (value === null ? [] : `${x(day)},${y(value)}`));
  const path = (tag, steps, colour) =>
    steps.length > 0 && h(tag, { class: colour, d: `M${steps[0]}L${steps.join("L")}` });
  const marks = lines.map(({ values, low, high, colour }) => {
    // An interval that has no end yet reaches the chart's edge.
    const edge = (ends, limit) => points(values.map((value, day) => (value === null ? null : (ends[day] ?? limit))));
    const band = low && path("path.band", [...edge(high, most), ...edge(low, least).reverse()], colour);
    return [band, path("path.line", points(values), colour)];
  });
  const plot = { y: top - 2, width, height: height - top - bottom + 4 }; // an inner svg clips what leaves it
  return h(
    "figure",
    h("figcaption", caption),
    h(
      "svg",
      {
        viewBox: `0 0 ${width} ${height}`,
        role: "img",
        "aria-label": `${caption}, from ${dates[0]} to ${dates.at(-1)}`,
      },
      ticks.map((tick) => [
        h("line", { class: tick === 0 && "zero", x1: left, x2: width - right, y1: y(tick), y2: y(tick) }),
        h("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
      ]),
      h("text", { x: left, y: height - 5 }, dates[0]),
      dates.length > 1 && h("text", { x: width - right, y: height - 5, "text-anchor": "end" }, dates.at(-1)),
      h("svg", { ...plot, viewBox: `0 ${plot.y} ${width} ${plot.height}` }, marks),
    ),
    h(
      "ul.legend",
      lines.map(({ name, colour }) => h("li", { class: colour }, h("bdi", name))),
    ),
  );
}

function chartsView({ series: { dates, arms }, metric, sample_ratio_ok }) {
  const lines = Object.entries(arms).map(([name, arm], place) => ({
    ...arm,
    name,
    colour: `arm-${place % ARM_COLOURS}`,
  }));
  const gains = lines.filter(({ estimate }) => estimate?.some((value) => value !== null));
  // The first intervals are so wide that they would flatten the rest, so the later half sets the scale.
  // It leaves room on both sides of zero, to show when an interval cleared it.
  const later = [
    0,
    ...gains.flatMap(({ low, high, estimate }) =>
      [low, high, estimate].flatMap((values) => values.slice(dates.length >> 1)),
    ),
  ];
  const [lowest, highest] = [Math.min(...later), Math.max(...later)];
  const most = Math.max(...lines.map(({ people }) => people.at(-1)));
  const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
  return h(
    "div.charts",
    sample_ratio_ok &&
      gains.length > 0 &&
      chartView(
        `Gain in ${metric} over the control, with its interval`,
        dates,
        ticksOf(Math.min(lowest, -highest / 10), Math.max(highest, -lowest / 10), 0.001),
        gain,
        gains.map((line) => ({ ...line, values: line.estimate })),
      ),
    chartView(
      "People so far",
      dates,
      ticksOf(0, most, 1),
      compact,
      lines.map(({ name, colour, people }) => ({ name, colour, values: people })),
    ),
  );
}

function experimentView([name, experiment]) {
  const { summary, notes, arms, metric, verdict, series } = experiment;
  const rowOf = ([arm, { people, conversion, revenue, lift }]) => {
    const { estimate, low, high } = lift?.[metric] ?? {};
    const interval = known(
      (from) => (high === null ? `at least ${gain(from)}` : `${gain(from)} to ${gain(high)}`),
      low,
    );
    return [
      lift ? arm : `${arm} (control)`,
      whole(people),
      known(percent, conversion),
      known(money, revenue),
      known(gain, estimate),
      interval,
    ];
  };
  const headings = ["Arm", "People", "Bought", "Revenue per person", `Gain in ${metric}`, "Its interval"];
  return h(
    "section.panel.experiment",
    { key: `experiment ${name}` },
    h("h2", h("bdi", name)),
    h("p.verdict", { class: verdict }, summary[0]),
    summary.slice(1).map((text) => h("p", text)),
    tableView(`Arms of ${name}`, headings, Object.entries(arms).map(rowOf)),
    series.dates.length > 0 && chartsView(experiment),
    note(notes.join(" ")),
  );
}

function shownView({ shelves, shelves_note }) {
  const rowOf = ({ shelf, experiment, arm, lists, clicks, orders, revenue, coverage }) => [
    arm === null ? shelf : `${shelf} (${experiment}: ${arm})`,
    ...[lists, clicks, orders].map((count) => known(whole, count)),
    known(money, revenue),
    known(percent, coverage),
  ];
  const headings = ["Shelf", "Lists shown", "Clicks", "Orders after", "Their revenue", "Catalogue shown"];
  return h(
    "section.panel.experiment",
    h("h2", "Shelves"),
    h("p", shelves_note),
    tableView("Shelves", headings, shelves.map(rowOf)),
  );
}

function resultsView() {
  const { value } = answer("results");
  const experiments = Object.entries(value?.experiments ?? {});
  return h(
    "main",
    { id: "results" },
    awaited("results") || [
      experiments.length
        ? experiments.map(experimentView)
        : note("No experiment has run yet. Declare one in the shelves file."),
      value.shelves.length > 0 && shownView(value),
    ],
  );
}
