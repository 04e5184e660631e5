// The page reads without its scripts. This one adds previews, and shortens long lists.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const targetOf = (link) => document.getElementById(link.getAttribute("href").slice(1));

// A repeat has no text of its own, but a link to where the text stands.
function textsOf(item) {
  const same = item.querySelector(".same");
  return all("pre:not(.excerpt)", same ? targetOf(same) : item);
}

function previewOf(item) {
  return textsOf(item)[0]?.textContent.slice(0, 200) ?? "";
}

for (const text of all("details > pre")) {
  text.previousElementSibling.dataset.preview = text.textContent.slice(0, 200);
}
for (const link of all(".item .same")) link.parentElement.dataset.preview = previewOf(targetOf(link));
for (const place of all("[data-of]")) {
  place.dataset.preview = previewOf(document.getElementById(place.dataset.of));
}

for (const list of all("[data-most]")) {
  const rest = [...list.children].slice(list.dataset.most);
  if (rest.length < 2) continue;
  const button = document.createElement("button");
  const shorten = (isShort) => {
    for (const row of rest) row.classList.toggle("spared", isShort);
    button.textContent = isShort ? `Show all ${list.children.length}` : "Show fewer";
    button.ariaExpanded = !isShort;
  };
  button.className = "more";
  button.addEventListener("click", () => shorten(button.ariaExpanded === "true"));
  (list.closest("table") ?? list).after(button);
  shorten(true);
}

// A link must lead to its text, even if that is folded.
function unfoldTarget(target) {
  if (target?.matches(".item")) target.querySelector("details")?.setAttribute("open", "");
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link) unfoldTarget(targetOf(link));
});
unfoldTarget(document.querySelector(":target"));

// Paper has no folds. The texts of the turns stay as the reader left them: they can fill a book.
let openedForPaper = [];
addEventListener("beforeprint", () => {
  openedForPaper = all(":is(header details, #failures details, .sources):not([open])");
  for (const fold of openedForPaper) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of openedForPaper) fold.open = false;
});
