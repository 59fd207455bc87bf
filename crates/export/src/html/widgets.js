// What every section is made of. Strings reach the page only as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const UNKNOWN = "not available";

function fill(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (values) => values.reduce((total, value) => total + value, 0);
const highest = (values) => values.reduce((top, value) => Math.max(top, value ?? 0), 0);
const exact = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

function abbreviate(number, base, units) {
  if (number < 0) return `-${abbreviate(-number, base, units)}`;
  let unit = 0;
  for (; number >= 999.5; unit++) number /= base;
  return number.toFixed(unit ? (number < 99.95) + (number < 9.995) : 0) + units[unit];
}

const size = (bytes) => abbreviate(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
const count = (number) =>
  number < 1e4 ? String(Math.round(number)) : abbreviate(number, 1000, ["", "k", "M", "G", "T", "P", "E"]);
const withoutZeros = (text) => text.replace(/\.0+\b|(\.\d*[1-9])0+\b/, "$1");

/** Seconds, with as many digits as tell apart two times that are `step` apart. */
function time(seconds, step = seconds / 100) {
  const ms = Math.round(seconds * 1000);
  const pad = (number) => String(number).replace(/^\d(?!\d)/, "0$&");
  if (seconds === 0) return "0s";
  if (seconds < 0.9995) return `${+(seconds * 1000).toPrecision(3)}ms`;
  const decimals = Math.min(3, Math.max(0, Math.ceil(-Math.log10(step) - 1e-9)));
  const rounded = Math.round(ms / 10 ** (3 - decimals)) * 10 ** (3 - decimals);
  const [hours, minutes] = [Math.floor(rounded / 3.6e6), Math.floor(rounded / 6e4) % 60];
  const rest = (rounded % 6e4) / 1000;
  if (rounded < 6e4) return `${rest}s`;
  if (!hours) return `${minutes}m${pad(rest)}s`;
  return `${hours}h${pad(minutes)}m${step < 60 ? `${pad(rest)}s` : ""}`;
}

const withShow = (metric) => ({ ...metric, show: { bytes: size, seconds: (value) => time(value), count }[metric.unit] });

/** The metrics of a site, in the order of their columns. */
const METRICS = data.metrics.map(withShow);
const metricNamed = (key) => METRICS.find((metric) => metric.key === key);

const swatch = (colour, shape = "") => html("i", { class: `swatch ${shape}`, style: `background:${colour}` });
const note = (text) => text && html("p", { class: "note" }, text);
const empty = (text) => html("p", { class: "empty" }, text);

const tip = {
  node: document.getElementById("tip"),
  row: (name, value) => html("div", { class: "row" }, html("span", {}, name), html("b", {}, value)),
  show(event, ...children) {
    this.node.replaceChildren(html("div", {}, ...children));
    this.node.hidden = false;
    this.node.style.left = "0";
    const { width, height } = this.node.getBoundingClientRect();
    const beside = (at, length, room) => (at + length + 24 > room ? Math.max(4, at - length - 14) : at + 14);
    this.node.style.left = `${beside(event.clientX, width, document.documentElement.clientWidth)}px`;
    this.node.style.top = `${beside(event.clientY, height, innerHeight)}px`;
  },
  hide() {
    this.node.hidden = true;
  },
};
addEventListener("scroll", () => tip.hide());
addEventListener("pointerdown", () => tip.hide(), { capture: true });

/** A row of buttons of which one is pressed. */
function choice(options, chosen, change) {
  const buttons = options.map((option) =>
    html("button", { "aria-pressed": option === chosen, click: () => press(option) }, option.title),
  );
  function press(option) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", options[at] === option));
    change(option);
  }
  return html("div", { class: "choice" }, buttons);
}

function checkbox(title, change, on = false) {
  const input = html("input", { type: "checkbox", checked: on ? "" : null, change: () => change(input.checked) });
  return html("label", {}, input, title);
}

const searchBox = (placeholder, change) =>
  html("input", {
    type: "search",
    placeholder,
    "aria-label": placeholder,
    input: (event) => change(event.target.value.trim().toLowerCase()),
  });

/** Calls `draw` now and whenever `node` gets another width. */
function drawToWidth(node, draw) {
  let width = node.clientWidth;
  draw();
  new ResizeObserver(() => {
    if (width !== node.clientWidth) requestAnimationFrame(draw);
    width = node.clientWidth;
  }).observe(node);
}
