// Sorts and filters the table of volumes. Only some rows are in the document at a time, so that thousands stay quick.

const ROWS_AT_A_TIME = 200;
document.documentElement.classList.add("loading");

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {HTMLTableElement} table */
function enhance(table) {
  const filter = find("#filter", HTMLInputElement);
  const expand = find("#expand", HTMLInputElement);
  const group = find("#group", HTMLSelectElement);
  const more = find("#more", HTMLButtonElement);
  const body = table.tBodies[0];
  const headings = [...table.rows[0].cells];
  const rows = [...body.rows].map((element) => ({ element, text: element.textContent.toLowerCase() }));
  let limit = ROWS_AT_A_TIME;

  function show(most = limit) {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter(({ text }) => words.every((word) => text.includes(word)));
    const chosen = found.filter(({ element }) => group.value.includes(element.dataset.group ?? ""));
    body.replaceChildren();
    for (const { element } of chosen.slice(0, most)) body.append(element);
    more.hidden = chosen.length <= most;
    find("#matches", HTMLElement).textContent =
      `${body.rows.length} of ${chosen.length} shown` +
      (filter.value ? ` for “${filter.value}”` : "") +
      (found.length > chosen.length ? `, and ${found.length - chosen.length} in other groups` : "");
  }

  function showFirst() {
    limit = ROWS_AT_A_TIME;
    show();
  }

  /** @param {HTMLTableCellElement} heading */
  function sortBy(heading) {
    const isNumber = heading.classList.contains("number");
    // A second click reverses the order. The first click puts the largest number first, and sorts text from A to Z.
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
    const { compare } = new Intl.Collator("en", { numeric: true });
    const keyed = rows.map((row) => {
      const cell = row.element.cells[heading.cellIndex];
      return { row, key: cell.dataset.value ?? cell.textContent };
    });
    keyed.sort(({ key: a }, { key: b }) => {
      const order = isNumber ? Number(a) - Number(b) : compare(a, b);
      // Empty cells go last in both directions.
      return Number(!a) - Number(!b) || (descends ? -order : order);
    });
    for (const [index, { row }] of keyed.entries()) rows[index] = row;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = descends ? "descending" : "ascending";
    showFirst();
  }

  for (const heading of headings) {
    heading.querySelector("button")?.removeAttribute("disabled");
    heading.addEventListener("click", () => sortBy(heading));
  }
  filter.addEventListener("input", showFirst);
  group.addEventListener("change", showFirst);
  expand.addEventListener("change", () => {
    for (const { element } of rows) element.querySelector("details")?.toggleAttribute("open", expand.checked);
  });
  more.addEventListener("click", () => {
    const next = limit;
    limit += ROWS_AT_A_TIME;
    show();
    body.rows[next].querySelector("summary")?.focus();
  });
  addEventListener("beforeprint", () => show(rows.length));
  addEventListener("afterprint", () => show());
  find("#controls", HTMLElement).hidden = false;
  show();
}

addEventListener("DOMContentLoaded", () => {
  document.documentElement.classList.remove("loading");
  const table = document.querySelector("#volumes table");
  if (table instanceof HTMLTableElement) enhance(table);
});
