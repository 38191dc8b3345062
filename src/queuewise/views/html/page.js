"use strict";

const ROWS_AT_FIRST = 12;

function ownRows(table) {
  return [...table.tBodies[0].rows].filter((row) => !row.classList.contains("opened"));
}

function showRows(table) {
  ownRows(table).forEach((row, index) => {
    row.hidden = table.classList.contains("shortened") && index >= ROWS_AT_FIRST;
    if (row.opened) {
      row.opened.hidden = row.hidden;
      row.after(row.opened);
    }
  });
}

function sortBy(heading) {
  const table = heading.closest("table");
  const numeric = heading.classList.contains("n");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  const valueOf = (row) => {
    const cell = row.cells[heading.cellIndex];
    return numeric ? cell.dataset.order : cell.textContent;
  };
  const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const rows = ownRows(table).sort((one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    // Unknown values come last, whichever way the rest is sorted.
    return (a === "") - (b === "") || (descending ? compare(b, a) : compare(a, b));
  });
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  table.tBodies[0].append(...rows);
  showRows(table);
}

function toggle(opener) {
  const row = opener.closest("tr");
  if (row.opened) {
    row.opened.remove();
    row.opened = null;
  } else {
    row.opened = Object.assign(document.createElement("tr"), { className: "opened" });
    const cell = Object.assign(row.opened.insertCell(), { colSpan: row.cells.length });
    cell.append(row.querySelector("template").content.cloneNode(true));
    row.after(row.opened);
  }
  opener.setAttribute("aria-expanded", Boolean(row.opened));
}

function shorten(table) {
  const count = ownRows(table).length;
  if (count <= ROWS_AT_FIRST) return;
  const button = Object.assign(document.createElement("button"), { className: "more" });
  button.onclick = () => {
    button.textContent = table.classList.toggle("shortened") ? `Show all ${count}` : "Show fewer";
    showRows(table);
  };
  table.parentElement.after(button);
  button.click();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".sorter")) sortBy(target.parentElement);
  if (target.matches(".opener")) toggle(target);
});

document.querySelectorAll(".scrolls > table:not(.listing)").forEach(shorten);

function draw(chart) {
  if (chart.data || chart.closest("details:not([open])")) return;
  const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
  chart.style.height = `${layout.height}px`;
  Plotly.newPlot(chart, data, layout, { responsive: true, displayModeBar: false });
}

document.querySelectorAll(".chart").forEach(draw);
document.addEventListener("toggle", ({ target }) => target.querySelectorAll(".chart").forEach(draw), true);

matchMedia("print").addEventListener("change", () => {
  for (const chart of document.querySelectorAll(".js-plotly-plot")) Plotly.relayout(chart, { width: null, autosize: true });
});
