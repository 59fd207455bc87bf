// The one table. A narrow screen has room for a name and one figure, and a tap on a row shows the others.

const NARROW = matchMedia("(max-width: 640px)");

/**
 * A sortable table that starts with a few rows. A column is {title, key, show} for a number, or
 * {title, cell, style} for anything else. A row opens where `detail` is given.
 */
function table(allRows, allColumns, { sortBy, first = 10, detail } = {}) {
  const columns = allColumns.filter(({ key }) => !key || allRows.some((row) => row[key] !== null));
  const figures = columns.filter(({ key }) => key);
  const open = new Set();
  let [rows, shown] = [allRows.slice(), first];
  if (sortBy && !figures.some(({ key }) => key === sortBy)) sortBy = figures[0]?.key;

  const isAside = (column) => sortBy && column !== columns[0] && column.key !== sortBy;
  const classes = (column, ...own) => [...own, isAside(column) && "aside"].filter(Boolean).join(" ") || null;
  const content = (row, { key, cell, show }) => (!key ? cell(row) : row[key] === null ? UNKNOWN : show(row[key]));

  function cell(row, column, top) {
    if (!column.key) return html("td", { class: classes(column, column.style ?? "text"), title: column.hint?.(row) }, content(row, column));
    const value = row[column.key];
    const hasBar = column.key === sortBy && value > 0;
    const look = { class: classes(column, hasBar && "share", !value && "zero"), style: hasBar ? `--share:${percent(value, top)}` : null };
    return html("td", { ...look, title: value === null ? null : exact(value) }, content(row, column));
  }

  function line(row, top) {
    const cells = columns.map((column) => cell(row, column, top));
    if (!detail && !(sortBy && NARROW.matches)) return html("tr", { tabindex: -1 }, cells);
    const click = () => {
      if (!open.delete(row)) open.add(row);
      drawRows(row);
    };
    const keydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), click());
    const others = () => columns.filter(isAside).map((column) => tip.row(column.title, content(row, column)));
    const inside = () => [NARROW.matches && others(), detail?.(row, sortBy)];
    return [
      html("tr", { class: "opens", "aria-expanded": open.has(row), tabindex: 0, click, keydown }, cells),
      open.has(row) && html("tr", { class: "detail" }, html("td", { colspan: NARROW.matches ? 2 : columns.length }, inside())),
    ];
  }

  // The controls are made once, so that they keep the focus.
  const headings = columns.map(({ key, title }) => html("th", {}, key && sortBy ? html("button", { click: () => sort(key) }, title) : title));
  const sorter = html("select", { change: () => sort(sorter.value) }, figures.map(({ key, title }) => html("option", { value: key }, title)));
  const body = html("tbody");
  const nothing = note("Nothing matches.");
  const more = html("button", { class: "more", click: showMore });
  const grid = html("table", {}, html("thead", {}, html("tr", {}, headings)), body);
  const node = html("div", {}, sortBy && html("label", { class: "sorter" }, "Sort by", sorter), html("div", { class: "scroll" }, grid), nothing, more);

  function showMore() {
    const firstNew = rows[shown];
    shown *= 4;
    drawRows(firstNew);
  }

  function drawRows(focused) {
    body.replaceChildren();
    fill(body, {}, rows.slice(0, shown).map((row) => line(row, rows[0][sortBy])));
    nothing.hidden = rows.length > 0;
    more.hidden = rows.length <= shown;
    more.textContent = `Show more (${exact(rows.length - shown)} left)`;
    body.querySelectorAll(":scope > [tabindex]")[rows.indexOf(focused)]?.focus({ preventScroll: true });
  }

  function sort(key) {
    sortBy = key;
    sorter.value = key;
    if (sortBy) rows.sort((a, b) => b[sortBy] - a[sortBy]);
    columns.forEach((column, at) => {
      headings[at].className = classes(column, !column.key && (column.style ?? "text")) ?? "";
      headings[at].ariaSort = sortBy && column.key === sortBy ? "descending" : null;
    });
    drawRows();
  }

  sort(sortBy);
  NARROW.addEventListener("change", () => drawRows());
  return {
    node,
    keep(wanted) {
      rows = allRows.filter(wanted);
      sort(sortBy);
    },
  };
}
