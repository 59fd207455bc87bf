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

function findingsSection(section, drawSite) {
  function stacksButton({ stacks, stackCount, site }) {
    const list = html("div", { class: "inside", hidden: "" });
    const click = () => {
      const withGroups = stacks.map((stack) => ({ ...stack, group: data.groups[stack.group] }));
      if (!list.firstChild) fill(list, {}, stackList(withGroups, stackCount, ({ heading }) => heading));
      list.hidden = !list.hidden;
      button.ariaExpanded = !list.hidden;
      button.textContent = list.hidden ? "Show the stack" : "Hide the stack";
      drawSite?.(list.hidden ? null : site);
    };
    const button = html("button", { "aria-expanded": false, click }, "Show the stack");
    return [button, list];
  }
  function line(finding) {
    const { kind, message, stacks } = finding;
    const tone = ["out-of-memory", "lost", "growth", "leak", "damaged"].includes(kind) ? "bad" : "";
    return html("div", { class: "finding" }, html("span", { class: `kind ${tone}` }, kind), html("span", {}, message), stacks?.length && stacksButton(finding));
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

/** A column of bars beside the figures of `key`. */
function barColumn(rows, key, colour) {
  const most = highest(rows.map((row) => row[key]));
  const cell = (row) => row[key] && html("div", { class: "bar", style: `width:${percent(row[key], most)};background:${colour}` });
  return { title: "", style: "bars", cell };
}

function memorySection(section) {
  if (!data.memory) return section.remove();
  const { t, bytes, recorderBytes, parts, files } = data.memory;
  const name = (part) => [swatch(partColour(part)), part.name, html("span", { class: "place" }, part.meaning)];
  const resident = { title: "Resident", key: "bytes", show: size };
  fill(section, {}, [
    table(parts.filter((part) => part.bytes), [{ title: `At the peak of ${size(bytes)}, at ${time(t)}`, style: "wide", cell: name }, resident], { sortBy: "bytes" }).node,
    files.length && [html("h3", {}, "Mapped files"), table(files, [nameColumn("File", "path"), resident], { sortBy: "bytes", first: 4 }).node],
    note(`A page that processes share counts once. The recorder's own ${size(recorderBytes)} are left out.`),
  ]);
}

function lifetimeTable(classes) {
  const columns = [{ title: "Lived up to", cell: (row) => row.label }, { title: "Freed blocks", key: "blocks", show: count }, barColumn(classes, "blocks", "var(--s4)")];
  return table(classes, columns, { first: Infinity }).node;
}

function lifetimesSection(section) {
  if (!data.lifetimes) return section.remove();
  section.append(data.lifetimes.length ? lifetimeTable(data.lifetimes) : empty("No block was freed in this scope."));
}

function mappingsSection(section) {
  if (!data.mappings.length) return section.remove();
  const columns = [
    { title: "Mapped by", style: "wide", cell: siteName },
    ...["peak_bytes", "leaked_bytes"].map(metricNamed),
    { title: "Resident", key: "resident_bytes", show: size },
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
  const name = (group) => html("span", { class: "named" }, swatch(colourOf(group, "var(--rest)")), siteName({ ...group, name: group.name + group.allocator }));
  const trend = { title: "Live over time", cell: (group) => sparkline(group.trend, colourOf(group, "var(--soft)")) };
  const columns = [
    { title: "Allocated by", style: "wide", cell: name, hint: (group) => `${group.name} ${group.place}` },
    ...(data.timeline.t.length > 1 ? [trend] : []),
    ...METRICS,
  ];
  const detail = (group, key) => [group.heldBy && html("p", { class: "held code" }, `Held by ${group.heldBy}`), stacksOf(group, key), group.lifetimes?.length && lifetimeTable(group.lifetimes)];
  const sites = table(data.groups, columns, { sortBy: data.metric, first: 12, detail });
  const search = (text) => sites.keep((group) => `${group.name} ${group.place}`.toLowerCase().includes(text));
  const about = html("span", { class: "soft" }, "Stacks that end in the same line of the program's own code share a row. Click a row for its stacks.");
  fill(section, {}, [html("div", { class: "controls" }, about, searchBox("Find a site", search)), sites.node, note([data.notes.sites, data.notes.peaks].join(" ").trim())]);
}

function sizesSection(section) {
  if (!data.sizes.length) return section.append(empty(data.notes.sizes ?? "Nothing was allocated in this scope."));
  const round = (bytes) => withoutZeros(size(bytes));
  const range = ({ min, max }) => `${min > 1024 ? round(min - 1) : `${min} B`} – ${round(max)}`;
  const columns = [
    { title: "Size", style: "range", cell: range, hint: (row) => `${exact(row.min)} to ${exact(row.max)} bytes` },
    { title: "Allocations", key: "allocations", show: count },
    barColumn(data.sizes, "allocations", "var(--s4)"),
    { title: "Bytes", key: "bytes", show: size },
    barColumn(data.sizes, "bytes", "var(--s0)"),
  ];
  fill(section, {}, [table(data.sizes, columns, { first: Infinity }).node, note(data.notes.sizes)]);
}

const READ_AND_WRITTEN = [
  { title: "Read", key: "read", show: size },
  { title: "Written", key: "written", show: size },
];
const nameColumn = (title, key) => ({ title, style: "wide", cell: (row) => html("span", { class: "code" }, row[key]), hint: (row) => row[key] });

/** Busiest first, whichever way the bytes went. */
function trafficTable(rows, names, options) {
  const calls = [
    { title: "Reads", key: "read_calls", show: count },
    { title: "Writes", key: "write_calls", show: count },
  ];
  const withSums = rows.map((row) => ({ ...row, bytes: row.read + row.written }));
  return table(withSums, [...names, { title: "In all", key: "bytes", show: size }, ...READ_AND_WRITTEN, ...calls], { sortBy: "bytes", ...options }).node;
}

function ioSection(section) {
  if (!data.endpoints.length) return section.append(empty(data.notes.io ?? "Nothing was read or written in this scope."));
  const detail = (line) => stackList(line.stacks.map((stack) => ({ ...stack, group: line })), line.stackCount, ({ heading }) => heading);
  const kind = { title: "Kind", cell: (row) => html("span", { class: "soft" }, row.kind) };
  fill(section, {}, [
    trafficTable(data.ioKinds, [nameColumn("Kind", "kind")]),
    data.ioSites.length && [html("h3", {}, "By line"), trafficTable(data.ioSites, [{ title: "Called by", style: "wide", cell: siteName }], { detail })],
    html("h3", {}, "By file and peer"),
    trafficTable(data.endpoints, [nameColumn("Name", "path"), kind]),
    note(data.notes.io),
  ]);
}

function workersSection(section) {
  if (!data.workers.length) return section.remove();
  const figures = data.workerMetrics.map(withShow);
  const isOdd = ({ reasons, failure }) => reasons.length > 0 || failure !== null;
  function explanation({ name, failure, reasons, site }) {
    const lines = [failure, ...reasons, site && ["the site that differs most: ", siteName(site), ` (${site.amounts})`]];
    const kind = html("span", { class: `kind ${failure ? "bad" : ""}` }, failure ? "failed" : "stands out");
    return html("div", { class: "finding" }, kind, html("div", {}, html("b", { class: "code" }, name), lines.filter(Boolean).map((line) => html("div", {}, line))));
  }
  const name = (row) => [html("span", { class: "code" }, row.name), isOdd(row) && html("span", { class: "stands-out" }, row.failure ? "failed" : "stands out")];
  const columns = [{ title: "Worker", style: "wide", cell: name }, { title: "Host", cell: (row) => row.host }, ...figures];
  const sortBy = data.workers.flatMap((worker) => worker.standsOutIn)[0] ?? figures[0].key;
  fill(section, {}, [data.workers.filter(isOdd).map(explanation), table(data.workers, columns, { sortBy, first: 16 }).node, note(data.notes.workers)]);
}

function threadsSection(section) {
  const id = (key) => ({ title: key, style: "id", cell: (row) => String(row[key]) });
  const seconds = (title, key) => ({ title, key, show: time });
  const [leaked, allocated, allocations] = ["leaked_bytes", "allocated_bytes", "allocations"].map(metricNamed);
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
findingsSection(sectionNamed("findings"), timelineSection(sectionNamed("timeline")));
memorySection(sectionNamed("memory"));
workersSection(sectionNamed("workers"));
sitesSection(sectionNamed("sites"));
flameSection(sectionNamed("stacks"));
sizesSection(sectionNamed("sizes"));
lifetimesSection(sectionNamed("lifetimes"));
mappingsSection(sectionNamed("mappings"));
ioSection(sectionNamed("io"));
threadsSection(sectionNamed("threads"));
for (const section of document.querySelectorAll("section")) {
  sectionNamed("nav").append(html("a", { href: `#${section.id}` }, section.querySelector("h2").textContent));
}
