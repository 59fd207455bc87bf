// The stacks of the page, and lists of them under a site or a finding.

const STACKS = data.tree.stacks.map(([node, group, ...values]) => ({
  node,
  merged: group === "merged",
  group: data.groups[group],
  ...Object.fromEntries(METRICS.map(({ key }, at) => [key, values[at]])),
}));

const pseudoFrame = (name) => ({ name, short: name, place: "", library: null, folded: false, plain: true });
const [ALL, SMALLER, NO_STACK] = ["all", "[smaller stacks]", "[no stack]"].map(pseudoFrame);

/** A stack's frames, innermost first. */
function framesOf(stack) {
  const { nodes, frames } = data.tree;
  const path = stack.merged ? [SMALLER] : [];
  for (let node = stack.node; node !== null; node = nodes[node][0]) path.push(frames[nodes[node][1]]);
  return path.length ? path : [NO_STACK];
}

/** The frame that the stack's site is named after, and its callers that do not fold. */
function ownFramesOf(stack) {
  const [all, site] = [framesOf(stack), stack.group];
  const named = site ? all.findIndex(({ short, place }) => short === site.name && place === site.place) : -1;
  const own = all.filter((frame, at) => at === named || (at > named && !frame.folded));
  return own.length ? own : all;
}

const siteName = ({ name, place }) => html("span", { class: "code named" }, html("span", {}, name), place && html("span", { class: "place" }, place));

function stackCard(stack, heading) {
  const [own, all] = [ownFramesOf(stack), framesOf(stack)];
  const list = html("ol", { class: "stack code", tabindex: 0 });
  const line = (frame) => html("li", { class: own.includes(frame) ? null : "folded", title: frame.name }, frame.short, html("span", { class: "place" }, frame.place));
  const show = (unfolded) => list.replaceChildren(...(unfolded ? all : own).map(line));
  show(false);
  return html("div", {}, html("h3", { tabindex: -1 }, heading), list, own.length < all.length && checkbox(plural(all.length - own.length, "folded frame"), show));
}

/** The first few of `stacks`, and a button for more. There are `count` in the recording. */
function stackList(stacks, count, headingOf) {
  const AT_ONCE = 3;
  const cards = html("div", { class: "stacks" });
  const more = html("button", { class: "more", click: () => extend().querySelector("h3").focus() });
  function extend() {
    const next = stacks.slice(cards.children.length, 2 * cards.children.length + AT_ONCE).map((stack) => stackCard(stack, headingOf(stack)));
    cards.append(...next);
    more.hidden = cards.children.length === stacks.length;
    more.textContent = `Show more stacks (${exact(stacks.length - cards.children.length)} left)`;
    return next[0];
  }
  extend();
  return [cards, more, count > stacks.length && note(`${plural(count - stacks.length, "more stack")} are too small to list, or look like these.`)];
}

/** A group's stacks, by the column that its table is sorted by. */
function stacksOf(group, key) {
  const metric = metricNamed(key);
  const stacks = STACKS.filter((stack) => stack.group === group).sort((a, b) => b[key] - a[key]);
  const share = (stack) => stack[key] > 0 && stack[key] <= group[key] && html("span", { class: "place" }, `${percent(stack[key], group[key])} of this site`);
  return stackList(stacks, group.stacks, (stack) => [`${metric.title}: ${metric.show(stack[key])}`, share(stack)]);
}
