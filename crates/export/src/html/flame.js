// The flame graph: callers above callees, or the reverse. A click zooms in, and a search cuts it down to what matches.

/** The program's frames are warm and each library's cool. The name varies it, to tell neighbours apart. */
function hueOf({ short, library }) {
  const hash = (text) => [...text.slice(0, 80)].reduce((total, c) => (total * 31 + c.codePointAt(0)) % 9973, 7);
  return library === null ? 14 + (hash(short) % 32) : 150 + (hash(library) % 6) * 18 + (hash(short) % 14);
}

/** The frames that have `needle` in anything that the page shows of them. */
const framesMatching = (needle) =>
  new Set(data.tree.frames.filter(({ name, short, place, library }) => [name, `${short} ${place}`, library].some((text) => text?.toLowerCase().includes(needle))));

/** The tree of the stacks that have any of `key`. With `matching`, of those that have such a frame, from that frame on. */
function flameTree(key, { inverted, unfolded, matching }) {
  const branch = (parent, frame) => ({ parent, frame, value: 0, children: new Map(), places: new Set(), matches: false });
  const root = branch(null, ALL);
  for (const stack of STACKS.filter((one) => one[key] > 0)) {
    let frames = unfolded ? framesOf(stack) : ownFramesOf(stack);
    if (matching) {
      const own = new Set(frames);
      frames = framesOf(stack).filter((frame) => own.has(frame) || matching.has(frame));
    }
    if (!inverted) frames.reverse();
    const start = matching ? frames.findIndex((frame) => matching.has(frame)) : 0;
    if (start < 0) continue;
    let node = root;
    root.value += stack[key];
    for (const frame of frames.slice(start)) {
      if (!node.children.has(frame.name)) node.children.set(frame.name, branch(node, frame));
      node = node.children.get(frame.name);
      node.value += stack[key];
      node.places.add(frame.place);
      node.matches ||= matching?.has(frame);
    }
  }
  return root;
}

const childrenOf = (node) => [...node.children.values()].sort((a, b) => b.value - a.value);
const ancestorsOf = (node) => (node.parent ? [...ancestorsOf(node.parent), node.parent] : []);
const trailOf = (node) => [...ancestorsOf(node), node].slice(1).map(({ frame }) => frame.name);

function flameSection(section) {
  if (data.notes.stacks) return section.append(empty(data.notes.stacks));
  const [ROW, LABEL_WIDTH] = [22, 28];
  const FIRST_VIEW = { trail: [], inverted: false, needle: "" };
  let metric = metricNamed(data.metric) ?? METRICS[0];
  let [view, unfolded] = [FIRST_VIEW, false];
  /** `focus` is as much of the view's trail as the metric has, and `cursor` is where the keys are. */
  let root, focus, cursor, matching;
  let boxes = new Map();

  const graph = html("div", { class: "flame", tabindex: 0, role: "application", "aria-label": "Flame graph", keydown: walk, focus: () => point(cursor) });
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const status = html("p", { class: "note" });
  const turn = checkbox("Bottom-up", (inverted) => look({ ...view, inverted, trail: [] }));
  const search = searchBox("Find a function or file:line", (needle) => look({ ...view, needle, trail: [] }));
  const choose = (chosen) => {
    metric = chosen;
    build();
  };
  const unfold = (on) => {
    unfolded = on;
    build();
  };
  section.append(html("div", { class: "controls" }, choice(METRICS, metric, choose), turn, checkbox("Folded frames", unfold), search), readout, graph, status);

  function look(next) {
    view = next;
    views.replace("flame", view);
    build();
  }

  views.watch("flame", (earlier = FIRST_VIEW) => {
    view = earlier;
    turn.control.checked = view.inverted;
    search.value = view.needle;
    build();
  });

  function build() {
    matching = view.needle ? framesMatching(view.needle) : null;
    root = flameTree(metric.key, { inverted: view.inverted, unfolded, matching });
    focus = root;
    view.trail.every((name) => focus.children.has(name) && (focus = focus.children.get(name)));
    cursor = focus;
    draw();
  }

  function zoom(node) {
    if (trailOf(node).join() === view.trail.join()) return point(node);
    view = { ...view, trail: trailOf(node) };
    views.push("flame", view);
    focus = cursor = node;
    draw();
  }

  const totalOf = (stacks, { key }) => sum(stacks.map((stack) => Math.max(0, stack[key])));
  let total;
  const amountOf = ({ value }) => `${metric.show(value)} · ${percent(value, total)}`;
  const placeOf = ({ frame, places }) => [[...places].slice(0, 4).join(", ") + (places.size > 4 ? ", …" : ""), !places.has(frame.library) && frame.library].filter(Boolean).join(" in ");

  function point(node) {
    boxes.get(cursor)?.classList.remove("cursor");
    cursor = node;
    boxes.get(cursor)?.classList.add("cursor");
    readout.replaceChildren(siteName({ name: node.frame.short, place: placeOf(node) }), html("b", {}, `${metric.title}: ${amountOf(node)}`));
  }

  function walk(event) {
    const depth = ancestorsOf(cursor).length;
    const level = [...boxes.keys()].filter((node) => ancestorsOf(node).length === depth);
    const targets = {
      ArrowUp: cursor.parent,
      ArrowDown: childrenOf(cursor).find((child) => boxes.has(child)),
      ArrowLeft: level[level.indexOf(cursor) - 1],
      ArrowRight: level[level.indexOf(cursor) + 1],
    };
    if (event.key === "Enter") return zoom(cursor);
    if (!(event.key in targets)) return;
    event.preventDefault();
    point(targets[event.key] ?? cursor);
    boxes.get(cursor)?.scrollIntoView({ block: "nearest" });
  }

  function box({ node, left, width, depth, above }) {
    const style = `left:${left}px;width:${Math.max(1, width - 1)}px;top:${depth * ROW}px;--hue:${hueOf(node.frame)}`;
    const classes = [(node.frame.folded || node.frame.plain) && "plain", above && "above", node.matches && "match"].filter(Boolean).join(" ");
    const amount = width > 7 * node.frame.short.length + 90 ? ` · ${metric.show(node.value)}` : "";
    const describe = (event) => tip.show(event, html("div", { class: "code" }, node.frame.name), html("div", { class: "soft" }, placeOf(node)), tip.row(metric.title, amountOf(node)));
    const events = { click: () => zoom(node), pointermove: describe, pointerleave: () => tip.hide() };
    return html("div", { class: classes, style, ...events }, width > LABEL_WIDTH && node.frame.short + amount);
  }

  function draw() {
    const above = ancestorsOf(focus);
    const placed = above.map((node, depth) => ({ node, left: 0, width: graph.clientWidth, depth, above: true }));
    function subtree(node, left, width, depth) {
      placed.push({ node, left, width, depth });
      for (const child of childrenOf(node)) {
        const part = (width * child.value) / node.value;
        if (part < 2) break;
        subtree(child, left, part, depth + 1);
        left += part;
      }
    }
    if (root.value) subtree(focus, 0, graph.clientWidth, above.length);

    // A thin spire can be hundreds of frames deep, and would leave screens of empty space beside it.
    const depthOf = (some) => highest(some.map(({ depth }) => depth + 1));
    const labelled = depthOf(placed.filter(({ width }) => width > LABEL_WIDTH));
    const rows = Math.min(depthOf(placed), Math.max(labelled + 3, above.length + 20));

    total = totalOf(STACKS, metric);
    boxes = new Map(placed.filter(({ depth }) => depth < rows).map((one) => [one.node, box(one)]));
    tip.hide();
    graph.replaceChildren(...boxes.values());
    graph.style.height = `${rows * ROW}px`;
    point(cursor);
    readout.hidden = !root.value;
    status.textContent = (root.value ? remarks(rows < depthOf(placed)) : [whyEmpty()]).filter(Boolean).join(" ");
  }

  const remarks = (goesOn) => [
    matching && `Matching frames hold ${metric.show(root.value)}, ${percent(root.value, total)} of all. Only their ${view.inverted ? "callers" : "callees"} are drawn.`,
    trailOf(focus).length < view.trail.length && `The frame that you zoomed to has nothing here, so this is the nearest above it.`,
    "Click a frame or use the arrow keys and Enter to zoom; Back or Escape undoes it. The program's frames are warm, and its libraries' cool.",
    goesOn && "Thin stacks go on below: zoom in to follow them.",
    metric.key === "peak_bytes" && data.notes.peaks,
    STACKS.some((stack) => stack[metric.key] < 0) && "Stacks that shrank are left out.",
  ];

  function whyEmpty() {
    if (!matching) return `No site has any: “${metric.title}” is 0 in this scope.`;
    const found = STACKS.filter((stack) => framesOf(stack).some((frame) => matching.has(frame)));
    const others = METRICS.filter((other) => totalOf(found, other)).map((other) => `${other.title}: ${other.show(totalOf(found, other))}`);
    return others.length ? `Matching frames have nothing under “${metric.title}”. ${others.join(". ")}.` : "No frame matches.";
  }

  drawToWidth(graph, () => (root ? draw() : build()));
}
