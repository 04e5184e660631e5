// The page reads without its scripts. This one adds previews, and shortens long lists.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const targetOf = (link) => document.getElementById(link.getAttribute("href").slice(1));

// A repeat has no text of its own, but a link to where the text stands.
function textsOf(item) {
  const same = item.querySelector(".same");
  return all("pre:not(.excerpt)", same ? targetOf(same) : item);
}

const startOf = (text) => text?.textContent.slice(text.dataset.skip).trimStart().slice(0, 400) ?? "";
const previewOf = (item) => startOf(textsOf(item)[0]);

for (const text of all("details > pre")) text.previousElementSibling.dataset.preview = startOf(text);
for (const link of all(".item .same")) link.parentElement.dataset.preview = previewOf(targetOf(link));
for (const place of all("[data-of]")) {
  place.dataset.preview = previewOf(document.getElementById(place.dataset.of));
}

for (const list of all("ol, tbody")) {
  const rest = all(":scope > .spare", list);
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
