// The page from top to bottom.

const sectionNamed = (id) => document.getElementById(id);

function summarySection(header) {
  document.title = `${data.program} · heaplapse`;
  const tile = ({ name, value, detail }) =>
    html("div", { class: "tile" }, name, html("b", { class: value === null ? "unknown" : null }, value ?? UNKNOWN), detail);
  const date = (unixMs) => new Date(unixMs).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
  const chip = ({ text, unixMs, tone }) => html("span", { class: `chip ${tone}` }, text ?? date(unixMs));
  header.append(
    html("h1", {}, data.command),
    html("div", { class: "chips" }, data.facts.map(chip)),
    html("div", { class: "tiles" }, data.tiles.map(tile)),
  );
}

function findingsSection(section, reveal) {
  function line({ kind, message, group }) {
    const click = (event) => {
      event.preventDefault();
      reveal(data.groups[group]);
    };
    const tone = ["growth", "leak", "damaged"].includes(kind) ? kind : "";
    const link = Number.isInteger(group) && html("a", { href: "#sites", click }, "Show the stack");
    return html("div", { class: "finding" }, html("span", { class: `kind ${tone}` }, kind), html("span", {}, message), link);
  }
  function warningsOf(kind) {
    const [first, ...rest] = data.warnings.filter((warning) => warning.kind === kind);
    const more = html("details", {}, html("summary", {}, `${rest.length} more like this`), rest.map(({ message }) => html("p", {}, message)));
    return line({ kind, message: [first.message, rest.length && more] });
  }
  const kinds = [...new Set(data.warnings.map(({ kind }) => kind))];
  fill(section, {}, [
    data.findings.length ? data.findings.map(line) : empty(data.timeline.live ? "Nothing stands out." : "The heap was not seen."),
    data.warnings.length && [html("h3", {}, "What was not seen"), kinds.map(warningsOf)],
  ]);
}

function sparkline(values, colour) {
  const most = highest(values) || 1;
  const points = values.map((value, at) => `${(96 * at) / Math.max(1, values.length - 1)},${19 - (17 * value) / most}`).join(" ");
  return svg(
    "svg",
    { width: 96, height: 20, "aria-hidden": true },
    svg("polygon", { points: `0,19 ${points} 96,19`, fill: colour, opacity: 0.2 }),
    svg("polyline", { points, fill: "none", stroke: colour, "stroke-width": 1.2 }),
  );
}

/** A group's largest stacks by the column that the table is sorted by. */
function stacksOf(group, key) {
  const SHOWN = 3;
  const metric = METRICS.find((one) => one.key === key);
  const stacks = STACKS.filter((stack) => stack.group === group).sort((a, b) => b[key] - a[key]);
  const frameLine = ({ name, short, place, folded }) =>
    html("li", { class: folded ? "folded" : null, title: name }, short, html("span", { class: "place" }, place));
  const shown = stacks.slice(0, SHOWN).map((stack) => {
    const share = html("span", { class: "place" }, `${percent(stack[key], group[key])} of this site`);
    const heading = html("h3", {}, `${metric.title}: ${metric.show(stack[key])}`, share);
    return html("div", {}, heading, html("ol", { class: "stack code" }, framesOf(stack).map(frameLine)));
  });
  const more = group.stacks - shown.length;
  return [html("div", { class: "stacks" }, shown), more > 0 && note(`Not shown: ${plural(more, "more stack")}.`)];
}

const siteName = ({ name, place }) => html("span", { class: "code" }, name, html("span", { class: "place" }, place));

function mappingsSection(section) {
  if (!data.mappings.length) return section.remove();
  const columns = [
    { title: "Mapped by", style: "wide", cell: siteName },
    ...METRICS.slice(0, 2),
    { title: "Mapped", key: "allocated_bytes", show: size },
    { title: "Maps", key: "allocations", show: count },
  ];
  const about = `The program's own anonymous mappings, which are not part of the heap. ${data.notes.mappings ?? ""}`;
  section.append(table(data.mappings, columns, { sortBy: "peak_bytes", first: 6 }).node, note(about));
}

function sitesSection(section) {
  if (data.notes.stacks) return section.append(empty(data.notes.stacks));
  const layerOf = (group) => data.timeline.layers.findIndex((layer) => data.groups[layer.group] === group);
  const colourOf = (group, other) => (layerOf(group) < 0 ? other : layerColour(layerOf(group)));
  const name = (group) => [swatch(colourOf(group, "var(--rest)")), siteName(group)];
  const trend = { title: "Live over time", cell: (group) => sparkline(group.trend, colourOf(group, "var(--soft)")) };
  const columns = [
    { title: "Allocated by", style: "wide", cell: name, hint: (group) => `${group.name} ${group.place}` },
    ...(data.timeline.t.length > 1 ? [trend] : []),
    ...METRICS,
  ];
  const sites = table(data.groups, columns, { sortBy: data.metric, first: 12, detail: stacksOf });
  const search = (text) => sites.keep((group) => `${group.name} ${group.place}`.toLowerCase().includes(text));
  const about = html("span", { class: "soft" }, "Stacks that end in the same line of the program's own code share a row. Click a row for its stacks.");
  fill(section, {}, [html("div", { class: "controls" }, about, searchBox("Find a site", search)), sites.node, note([data.notes.sites, data.notes.peaks].join(" ").trim())]);
  return sites;
}

function sizesSection(section) {
  if (!data.sizes.length) return section.append(empty(data.notes.sizes ?? "Nothing was allocated in this scope."));
  const round = (bytes) => withoutZeros(size(bytes));
  const range = ({ min, max }) => `${min > 1024 ? round(min - 1) : `${min} B`} – ${round(max)}`;
  const bar = (key, colour) => {
    const most = highest(data.sizes.map((row) => row[key]));
    const cell = (row) => row[key] && html("div", { class: "bar", style: `width:${percent(row[key], most)};background:${colour}` });
    return { title: "", style: "bars", cell };
  };
  const columns = [
    { title: "Size", style: "range", cell: range, hint: (row) => `${exact(row.min)} to ${exact(row.max)} bytes` },
    { title: "Allocations", key: "allocations", show: count },
    bar("allocations", "var(--s4)"),
    { title: "Bytes", key: "bytes", show: size },
    bar("bytes", "var(--s0)"),
  ];
  fill(section, {}, [table(data.sizes, columns, { first: Infinity }).node, note(data.notes.sizes)]);
}

const READ_AND_WRITTEN = [
  { title: "Read", key: "read", show: size },
  { title: "Written", key: "written", show: size },
];
const nameColumn = (title, key) => ({ title, style: "wide", cell: (row) => html("span", { class: "code" }, row[key]), hint: (row) => row[key] });
const largerOf = (rows, keys) => keys.reduce((a, b) => (sum(rows.map((row) => row[b])) > sum(rows.map((row) => row[a])) ? b : a));

function ioSection(section) {
  if (!data.endpoints.length) return section.append(empty(data.notes.io ?? "Nothing was read or written in this scope."));
  const calls = [
    { title: "Reads", key: "read_calls", show: count },
    { title: "Writes", key: "write_calls", show: count },
  ];
  const sortBy = largerOf(data.ioKinds, ["read", "written"]);
  const kind = { title: "Kind", cell: (row) => html("span", { class: "soft" }, row.kind) };
  fill(section, {}, [
    table(data.ioKinds, [nameColumn("Kind", "kind"), ...READ_AND_WRITTEN, ...calls], { sortBy }).node,
    html("h3", {}, "By file and peer"),
    table(data.endpoints, [nameColumn("Name", "path"), kind, ...READ_AND_WRITTEN, ...calls], { sortBy }).node,
    note(data.notes.io),
  ]);
}

function workersSection(section) {
  if (!data.workers.length) return section.remove();
  const figures = data.workerMetrics.map(withShow);
  const rows = data.workers.map((worker) => ({
    ...worker,
    ...Object.fromEntries(figures.map(({ key }, at) => [key, worker.figures[at][0]])),
    remarks: worker.figures.map(([, remark]) => remark).filter(Boolean).join("; "),
  }));
  const name = (row) => [html("span", { class: "code" }, row.name), row.remarks && html("span", { class: "stands-out" }, `stands out in ${row.remarks}`)];
  const columns = [{ title: "Worker", style: "wide", cell: name, hint: (row) => row.remarks }, { title: "Host", cell: (row) => row.host }, ...figures];
  const telling = figures.find((_, at) => data.workers.some((worker) => worker.figures[at][1])) ?? figures[0];
  section.append(table(rows, columns, { sortBy: telling.key, first: 8 }).node);
}

function threadsSection(section) {
  const id = (key) => ({ title: key, style: "id", cell: (row) => String(row[key]) });
  const seconds = (title, key) => ({ title, key, show: time });
  const [, leaked, allocated, allocations] = METRICS;
  const hosts = new Set(data.processes.map((process) => process.host));
  const processColumns = [
    nameColumn("Process", "command"),
    ...(hosts.size > 1 ? [{ title: "Host", cell: (row) => row.host }] : []),
    id("pid"),
    { title: "Ended", cell: (row) => row.exit },
    { title: "Peak", key: "peak_bytes", show: size },
    leaked,
    allocations,
    { title: "Resident", key: "max_rss_bytes", show: size },
    ...READ_AND_WRITTEN,
    seconds("CPU", "cpu_s"),
  ];
  const threadColumns = [nameColumn("Thread", "name"), id("pid"), id("tid"), allocated, allocations, ...READ_AND_WRITTEN, seconds("CPU", "cpu_s"), seconds("Waiting", "wait_s")];
  fill(section, {}, [
    data.processes.length ? table(data.processes, processColumns, { sortBy: "peak_bytes" }).node : empty("No process is in this scope."),
    data.threads.length && [html("h3", {}, "By thread"), table(data.threads, threadColumns, { sortBy: "allocated_bytes" }).node],
    note(data.notes.threads),
  ]);
}

summarySection(sectionNamed("summary"));
const siteTable = sitesSection(sectionNamed("sites"));
findingsSection(sectionNamed("findings"), (group) => siteTable.reveal(group));
workersSection(sectionNamed("workers"));
timelineSection(sectionNamed("timeline"));
flameSection(sectionNamed("stacks"));
sizesSection(sectionNamed("sizes"));
mappingsSection(sectionNamed("mappings"));
ioSection(sectionNamed("io"));
threadsSection(sectionNamed("threads"));
for (const section of document.querySelectorAll("section")) {
  sectionNamed("nav").append(html("a", { href: `#${section.id}` }, section.querySelector("h2").textContent));
}
