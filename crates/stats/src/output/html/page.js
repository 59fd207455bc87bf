"use strict";

// A command is selected whole, ready to copy, whether a click or Tab reaches it.
for (const command of document.querySelectorAll(".paste")) {
  command.addEventListener("focus", () => getSelection().selectAllChildren(command));
}

// A click on a heading sorts the table of runs by that column, largest first, and a second click reverses it.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign < 0 ? "descending" : "ascending";
    const collator = new Intl.Collator("en", { numeric: true });
    const rows = [...body.rows].map((row) => ({ row, cell: row.cells[heading.cellIndex] }));
    rows.sort(({ cell: a }, { cell: b }) =>
      sign * (a.dataset.value - b.dataset.value || collator.compare(a.textContent, b.textContent)));
    body.replaceChildren();
    for (const { row } of rows) body.append(row);
  });
}
