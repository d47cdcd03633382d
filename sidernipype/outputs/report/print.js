// On paper, everything that is folded is opened, and a wide table is shrunk to the page.
const PAGE_WIDTH = 640;
let folded = [];

addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
  for (const table of document.querySelectorAll("table")) {
    table.style.width = "min-content";
    table.style.setProperty("--fit", Math.min(1, PAGE_WIDTH / table.offsetWidth));
    table.style.width = "";
  }
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
