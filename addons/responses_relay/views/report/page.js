// The page reads without this script, which adds previews of folded text and the search.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const search = document.getElementById("search");
const MOST_MARKED = 1000;
let unfolded = [];

for (const text of all("details > pre")) {
  text.previousElementSibling.dataset.preview = text.textContent.slice(0, 200);
}

function filter() {
  const wanted = search.value.trim();
  const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const has = (node) => node.textContent.search(pattern) >= 0;
  const marks = [];
  for (const fold of unfolded) fold.open = false;
  unfolded = [];
  for (const turn of all(".turn")) {
    turn.hidden = !has(turn);
    if (!wanted || turn.hidden) continue;
    unfolded.push(...all("details:not([open])", turn).filter(has));
    const texts = document.createTreeWalker(turn, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const match of texts.currentNode.data.matchAll(pattern)) {
        if (marks.length === MOST_MARKED) break;
        const mark = new Range();
        mark.setStart(texts.currentNode, match.index);
        mark.setEnd(texts.currentNode, match.index + match[0].length);
        marks.push(mark);
      }
    }
  }
  for (const fold of unfolded) fold.open = true;
  for (const one of all(".conversation")) one.hidden = !one.querySelector(".turn:not([hidden])");
  const count = all(".turn:not([hidden])").length;
  document.getElementById("found").value = wanted && `${count} turn${count === 1 ? "" : "s"}`;
  CSS.highlights?.set("found", new Highlight(...marks));
}

search.addEventListener("input", filter);

// A link must lead to its text, even if the search hides it or it is folded.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const target = link && document.getElementById(link.getAttribute("href").slice(1));
  if (target?.closest("[hidden]")) {
    search.value = "";
    filter();
  }
  if (target?.matches(".item")) target.querySelector("details")?.setAttribute("open", "");
});
