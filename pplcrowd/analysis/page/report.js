// Search and sorting for the table of annotators. The page is complete without them.
const table = document.getElementById("people");
const rows = [...table.tBodies[0].rows];
const find = document.getElementById("find");

find.hidden = rows.length <= 12;
find.addEventListener("input", () => {
  const wanted = find.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.cells[1].textContent.toLowerCase().includes(wanted);
});

const headers = [...table.tHead.rows[0].cells];
const words = new Intl.Collator(undefined, { numeric: true }).compare;
const number = (text) => parseFloat(text.replaceAll(",", "")) || 0;
headers.forEach((header, column) => {
  const compare = header.classList.contains("number") ? (a, b) => number(a) - number(b) : words;
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  button.addEventListener("click", () => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    rows.sort((a, b) => sign * compare(a.cells[column].textContent, b.cells[column].textContent));
    table.tBodies[0].append(...rows);
  });
});
