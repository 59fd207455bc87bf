// Memory in its parts and the heap by site, over time, above strips for allocations and I/O. Dragging zooms, and so do the keys.

const layerColour = (layer) => `var(--s${layer})`;
const partColour = ({ name }) => `var(--${name})`;

/** The smallest of 1, 2 or 5 times a power of ten that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function byteStep(least) {
  const unit = 1024 ** Math.max(0, Math.floor(Math.log2(least) / 10));
  const step = roundStep(Math.max(1, least / unit));
  return (step > 500 ? 1024 : step) * unit;
}

const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const timeStep = (least) =>
  least <= 10 ? roundStep(least) : (CLOCK_STEPS.find((step) => step >= least) ?? 86400 * roundStep(least / 86400));

/** Returns a function that gives one site, {name, live}, a strip of its own. */
function timelineSection(section) {
  const series = data.timeline;
  // Column `at` runs from edges[at] to edges[at + 1].
  const edges = [series.start, ...series.t];
  const columns = series.t.length;
  if (!columns || edges[columns] <= edges[0]) return section.append(empty("No time passed in this scope."));

  const perSecond = (values) => values?.map((value, at) => value / (edges[at + 1] - edges[at] || 1));
  const rates = { allocations: perSecond(series.allocations), read: perSecond(series.read), written: perSecond(series.written) };
  const named = series.layers.map(({ group }) => data.groups[group]);
  const nameOf = ({ name, place }) => (named.filter((other) => other.name === name).length > 1 ? `${name} ${place}` : name);
  const layers = series.layers.map(({ live }, at) => ({ name: nameOf(named[at]), values: live, colour: layerColour(at) }));
  const rest = series.live?.map((live, at) => Math.max(0, live - sum(layers.map((layer) => layer.values[at]))));
  if (rest && (!layers.length || highest(rest))) {
    layers.push({ name: layers.length ? "other sites" : "live heap", values: rest, colour: layers.length ? "var(--rest)" : layerColour(0) });
  }
  const parts = (data.memory?.parts ?? []).filter(({ values }) => highest(values)).map((part) => ({ ...part, colour: partColour(part) }));
  const memory = series.t.map((_, at) => sum(parts.map(({ values }) => values[at])));
  const heapTop = highest(series.maxLive ?? []);
  const brief = { name: "brief peaks", values: series.maxLive, colour: "var(--brief)" };
  // Processes that end in a column are in none of its sums, but held their bytes as it began.
  const highestIn = (at) => Math.max(series.maxLive[at], series.live[at - 1] ?? 0);
  const lines = [
    { name: "resident", values: series.rss, colour: "var(--ink)" },
    { name: "mapped", values: series.mapped, colour: "var(--bad)", dashes: "5 4" },
  ].filter((line) => line.values && highest(line.values));
  // A line starts switched off if it would flatten the heap, or lie on the axis.
  for (const line of lines) line.off = parts.length > 0 || heapTop > 0 && (highest(line.values) > 2.5 * heapTop || highest(line.values) < heapTop / 50);

  let [from, to] = [0, columns];
  const plot = html("div", { class: "plot", tabindex: 0, role: "application", "aria-label": "Timeline" });
  const reset = html("button", { hidden: "", click: () => zoom(0, columns) }, "Show the whole run");
  const toggle = (line) => checkbox([swatch(line.colour, "line"), line.name], (on) => draw((line.off = !on)), !line.off);
  const keys = (some) => some.map((layer) => layer.values && html("span", { title: layer.name }, swatch(layer.colour), layer.name));
  if (parts.length) section.append(html("div", { class: "legend" }, html("b", {}, "Memory"), keys(parts)));
  const legend = html("div", { class: "legend" }, html("b", {}, "Heap"), keys([...layers, brief]), html("div", { class: "lines" }, lines.map(toggle)));
  const hint = `A column is ${time(edges[1] - edges[0])}. ${columns > 1 ? "Drag to zoom, or move with the arrow keys, select with Shift and press Enter. " : ""}`;
  section.append(legend, plot, html("p", { class: "note" }, hint, columns < 5 && edges[0] === 0 && "A shorter --interval would show more of so brief a run. ", reset), note(data.notes.ends) ?? "");

  function show(range = [0, columns]) {
    [from, to] = range;
    if (document.activeElement === reset) plot.focus();
    reset.hidden = to - from === columns;
    draw();
  }
  views.watch("timeline", show);

  function zoom(...range) {
    if (range[0] !== from || range[1] !== to) views.push("timeline", range);
    show(range);
  }

  const LEFT = 78;
  let x, cursor, band;

  /** The corners of a series that holds each value for its whole column. */
  const steps = (values, y) =>
    values.slice(from, to).flatMap((value, at) => [0, 1].map((side) => `${x(edges[from + at + side])},${y(value)}`));
  // From zero, a run of one column would look like steady growth.
  const startsAtZero = edges[0] === 0 && columns > 1;
  /** The corners of a series whose values were taken at the columns' ends. */
  const slopes = (values, y) =>
    [from ? values[from - 1] : startsAtZero ? 0 : values[0], ...values.slice(from, to)].flatMap((value, at) =>
      value === null ? [] : `${x(edges[from + at])},${y(value)}`,
    );
  const area = (points, base, colour, opacity) =>
    svg("polygon", { points: [`${x(edges[from])},${base}`, ...points, `${x(edges[to])},${base}`].join(" "), fill: colour, opacity });
  const rule = (y, label) => [
    svg("line", { class: "grid", x1: LEFT, x2: x(edges[to]), y1: y, y2: y }),
    svg("text", { x: LEFT - 8, y: y + 4, "text-anchor": "end" }, label),
  ];

  /** A scale from zero to a little above `most`, and its rules. */
  function byteAxis(top, base, most) {
    const y = (value) => +(base - ((base - top) * value) / (most * 1.06)).toFixed(1);
    const rules = [];
    for (let step = byteStep(most / 5), at = 0; at <= most * 1.06; at += step) rules.push(...rule(y(at), withoutZeros(size(at))));
    return [y, rules];
  }

  /** `outline` gives the corners of a series. */
  function stackedAreas(some, base, outline) {
    let stacked = series.t.map(() => 0);
    const areas = some.map((layer) => {
      stacked = stacked.map((below, at) => below + layer.values[at]);
      return area(outline(stacked), base, layer.colour);
    });
    return areas.reverse();
  }

  const heading = (top, text) => svg("text", { class: "strong", x: LEFT, y: top + 13 }, text);

  function memoryChart(top, base) {
    const most = Math.max(1, highest(memory.slice(from, to)));
    // A limit far above would flatten the chart.
    const limit = data.limit && data.limit < 4 * most ? data.limit : 0;
    const [y, rules] = byteAxis(top + 18, base, Math.max(most, limit));
    const line = svg("line", { x1: LEFT, x2: x(edges[to]), y1: y(limit), y2: y(limit), stroke: "var(--bad)", "stroke-dasharray": "6 3" });
    const title = `Memory, up to ${size(most)}${data.limit ? ` of a limit of ${size(data.limit)}` : ""}`;
    return [...rules, ...stackedAreas(parts, base, (values) => steps(values, y)), limit && line, heading(top, title)];
  }

  function heapChart(top, base) {
    const shown = lines.filter((line) => !line.off);
    const visible = (values) => highest(values.slice(Math.max(0, from - 1), to));
    const most = Math.max(1, visible(brief.values ?? []), ...shown.map((line) => visible(line.values)));
    const [y, drawn] = byteAxis(top, base, most);
    if (brief.values) drawn.push(area(slopes(brief.values, y), base, brief.colour));
    drawn.push(...stackedAreas(layers, base, (values) => slopes(values, y)));
    for (const { values, colour, dashes } of shown) {
      const look = { fill: "none", stroke: colour, "stroke-width": 1.4, "stroke-dasharray": dashes };
      drawn.push(svg("polyline", { points: slopes(values, y).join(" "), ...look }));
    }
    const peak = series.peak;
    if (peak && peak.bytes <= most && peak.t > edges[from] && peak.t <= edges[to]) {
      const leftwards = x(peak.t) > plot.clientWidth / 2;
      const label = { class: "strong", x: x(peak.t) + (leftwards ? -8 : 8), y: y(peak.bytes) - 7, "text-anchor": leftwards ? "end" : "start" };
      drawn.push(svg("circle", { cx: x(peak.t), cy: y(peak.bytes), r: 3.5, fill: "var(--ink)" }), svg("text", label, `peak ${size(peak.bytes)}`));
    }
    return drawn;
  }

  function strip(top, { title, values, colour, show }) {
    // The run's last column can be a sliver, whose rate would flatten all the others.
    const sliver = edges[to] - edges[to - 1] < (edges[1] - edges[0]) / 4;
    const [base, most] = [top + 50, highest(values.slice(from, to - sliver)) || values[to - 1]];
    const y = (value) => +(base - 32 * Math.min(1.15, value / (most || 1))).toFixed(1);
    return [
      ...rule(base, "0"),
      ...(most ? rule(y(most), `${show(most)}/s`) : []),
      area(steps(values, y), base, colour, 0.8),
      heading(top, title),
    ];
  }

  const strips = [
    { title: "Allocations", values: rates.allocations, colour: "var(--s4)", show: count },
    { title: "Read", values: rates.read, colour: "var(--read)", show: (rate) => size(Math.round(rate)) },
    { title: "Written", values: rates.written, colour: "var(--written)", show: (rate) => size(Math.round(rate)) },
  ].filter((one) => one.values && highest(one.values));

  /** A line for each mark that has a pixel of its own, and a name where there is room. */
  function markLines(bottom) {
    let [lastLine, nameEnd] = [-Infinity, -Infinity];
    return series.marks.flatMap(({ t, name }) => {
      const at = x(t);
      if (t < edges[from] || t > edges[to] || at < lastLine + 2) return [];
      lastLine = at;
      const line = svg("line", { x1: at, x2: at, y1: 0, y2: bottom, stroke: "var(--accent)", "stroke-dasharray": "2 3" });
      const width = 7 * name.length + 8;
      const left = Math.min(at + 4, x(edges[to]) - width);
      if (left < nameEnd) return line;
      nameEnd = left + width;
      return [line, svg("text", { class: "strong mark", x: left, y: 10 }, name)];
    });
  }

  let site = null;

  /** At a scale of its own, since a leak may be a thousandth of the heap. */
  function siteStrip(top) {
    const [base, most] = [top + 80, highest(site.live.slice(Math.max(0, from - 1), to))];
    const y = (value) => +(base - (60 * value) / (most || 1)).toFixed(1);
    const title = most ? site.name : `${site.name}: nothing is live at a column's end`;
    return [...rule(base, "0"), ...(most ? rule(y(most), size(most)) : []), area(slopes(site.live, y), base, "var(--bad)", 0.8), svg("text", { class: "strong site", x: LEFT, y: top + 13 }, title)];
  }

  function draw() {
    const [width, span] = [plot.clientWidth, edges[to] - edges[from]];
    x = (t) => +(LEFT + ((t - edges[from]) / span) * (width - LEFT - 16)).toFixed(1);
    const above = parts.length ? 210 : 0;
    const below = above + (site ? 370 : 280);
    const bottom = below + 60 * strips.length;
    const drawn = [above && [memoryChart(12, above - 10), heading(above, "Heap")], heapChart(above + 14, above + 280), site && siteStrip(above + 290), ...strips.flatMap((one, at) => strip(below + 10 + 60 * at, one))];
    drawn.push(...markLines(bottom));
    const step = timeStep((span * 100) / Math.max(200, width - LEFT));
    for (let tick = Math.ceil(edges[from] / step - 1e-9); tick * step <= edges[to]; tick++) {
      const at = x(tick * step);
      drawn.push(svg("line", { x1: at, x2: at, y1: bottom, y2: bottom + 5, stroke: "var(--soft)" }));
      drawn.push(svg("text", { x: at, y: bottom + 19, "text-anchor": at > width - 30 ? "end" : "middle" }, time(tick * step, step)));
    }
    cursor = svg("line", { y1: 0, y2: bottom, stroke: "var(--ink)", opacity: 0 });
    band = svg("rect", { height: bottom, width: 0, fill: "var(--accent)", opacity: 0.15 });
    plot.replaceChildren(svg("svg", { width, height: bottom + 24, role: "img", "aria-label": "Live heap over time" }, drawn, band, cursor));
  }

  function columnUnder(event) {
    const offset = event.clientX - plot.getBoundingClientRect().left;
    let at = from;
    while (at < to - 1 && x(edges[at + 1]) < offset) at++;
    return at;
  }

  function describe(event, at) {
    const row = (one, value, shape) => tip.row([swatch(one.colour, shape), one.name ?? one.title], value);
    tip.show(
      event,
      tip.row(`at ${time(edges[at + 1], (edges[1] - edges[0]) / 10)}`, series.live ? `${size(series.live[at])} live` : ""),
      layers.length > 1 && layers.filter((layer) => layer.values[at]).map((layer) => row(layer, size(layer.values[at]))),
      brief.values && highestIn(at) > series.live[at] && row({ ...brief, name: "highest in this column" }, size(highestIn(at))),
      site && row({ name: site.name, colour: "var(--bad)" }, size(site.live[at])),
      lines.filter((line) => line.values[at] !== null).map((line) => row(line, size(line.values[at]), "line")),
      series.marks.filter(({ t }) => t > edges[at] && t <= edges[at + 1]).slice(0, 5).map(({ name }) => tip.row("mark", name)),
      parts.length && [tip.row("memory, at its highest", size(memory[at])), parts.filter(({ values }) => values[at]).map((part) => row(part, size(part.values[at])))],
      strips.map((one) => row(one, `${one.show(one.values[at])}/s`)),
    );
  }

  /** The column that the cursor is on, and where a selection began. */
  let [pointed, anchor] = [0, null];

  function pointAt(at, place) {
    pointed = at;
    fill(cursor, { x1: x(edges[at + 1]), x2: x(edges[at + 1]), opacity: 0.45 });
    describe(place, at);
    const [left, right] = selection().map((edge) => x(edges[edge]));
    fill(band, { x: left, width: anchor === null ? 0 : right - left });
  }

  const selection = () => [Math.min(anchor ?? pointed, pointed), Math.max(anchor ?? pointed, pointed) + 1];

  function endSelection() {
    if (anchor !== null && anchor !== pointed) zoom(...selection());
    anchor = null;
    band.setAttribute("width", 0);
  }

  function leave() {
    anchor = null;
    endSelection();
    cursor.setAttribute("opacity", 0);
    tip.hide();
  }

  function press(event) {
    const stride = Math.ceil((to - from) / 60);
    const target = { ArrowLeft: pointed - stride, ArrowRight: pointed + stride, Home: from, End: to, Enter: pointed }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    if (event.key === "Enter") endSelection();
    else anchor = event.shiftKey ? (anchor ?? pointed) : null;
    const at = Math.max(from, Math.min(to - 1, target));
    const { left, top } = plot.getBoundingClientRect();
    pointAt(at, { clientX: left + x(edges[at + 1]), clientY: Math.max(50, top) });
  }

  fill(plot, {
    pointerdown(event) {
      anchor = event.button ? null : columnUnder(event);
      pointAt(columnUnder(event), event);
    },
    pointermove: (event) => pointAt(columnUnder(event), event),
    pointerup: endSelection,
    // A finger leaves as it lifts, and its values have yet to be read.
    pointerleave: (event) => event.pointerType === "touch" || leave(),
    pointercancel: leave,
    blur: leave,
    keydown: press,
    dblclick: () => zoom(0, columns),
  });
  drawToWidth(plot, draw);
  return (chosen) => {
    site = chosen;
    draw();
  };
}
