// The search hides the turns without a match, and steps through the matches of the others.
const search = document.getElementById("search");
const found = document.getElementById("found");
const steppers = all("nav button");
const MOST_MARKED = 1000;
const MARGIN = 80;
let wanted = "";
let matches = [];
let current = 0;
let lastShown = null;
let lastPlace = null;
let unfolded = [];
let pending = null;

function patternFor(text) {
  const literal = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(literal.replace(/\s+/g, "\\s+"), "giu");
}

// A match may run over several nodes, as it does in a changed line.
function matchesIn(element, pattern) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let passed = 0;
  walker.nextNode();
  const pointAt = (index) => {
    while (index >= passed + walker.currentNode.length) {
      passed += walker.currentNode.length;
      walker.nextNode();
    }
    return { node: walker.currentNode, offset: index - passed };
  };
  return Array.from(element.textContent.matchAll(pattern), (match) => ({
    first: pointAt(match.index),
    last: pointAt(match.index + match[0].length - 1),
  }));
}

function rangeOf({ first, last }) {
  const range = new Range();
  range.setStart(first.node, first.offset);
  range.setEnd(last.node, last.offset + 1);
  return range;
}

function excerptOf(original, pattern) {
  const text = textsOf(original).map((one) => one.textContent).join("\n");
  const match = text.matchAll(pattern).next().value;
  if (!match) return "";
  const start = Math.max(0, match.index - MARGIN);
  const end = match.index + match[0].length + MARGIN;
  return (start ? "…" : "") + text.slice(start, end) + (end < text.length ? "…" : "");
}

// Each repeat of a text that has a match gets the words around that match.
function quoteInRepeats(pattern) {
  const excerpts = new Map();
  for (const link of all(".same")) {
    const original = targetOf(link);
    if (!excerpts.has(original)) excerpts.set(original, excerptOf(original, pattern));
    if (!excerpts.get(original)) continue;
    const quote = document.createElement("pre");
    quote.className = "excerpt";
    quote.textContent = excerpts.get(original);
    link.parentElement.after(quote);
  }
}

function clear() {
  for (const quote of all(".excerpt")) quote.remove();
  for (const fold of unfolded) fold.open = false;
  lastShown?.holder.classList.remove("matched");
  for (const part of all("main [hidden]")) part.hidden = false;
  for (const button of steppers) button.hidden = true;
  CSS.highlights?.clear();
  found.value = "";
  unfolded = [];
  matches = [];
}

// A conversation whose heading has a match keeps all its turns.
function filter(conversation, pattern) {
  const inHeading = matchesIn(conversation.querySelector(".heading"), pattern);
  const inTurns = all(".turn", conversation).flatMap((turn) => {
    const own = matchesIn(turn, pattern);
    turn.hidden = !own.length && !inHeading.length;
    return own;
  });
  conversation.hidden = !inHeading.length && !inTurns.length;
  return inHeading.concat(inTurns);
}

function find() {
  clearTimeout(pending);
  pending = null;
  // A search with no match shows no turn, so the place is the one from before it.
  if (!wanted || matches.length) lastPlace = placeOf(beingRead());
  const earlier = wanted;
  wanted = search.value.trim();
  if (!wanted) unfolded = unfolded.filter((fold) => !isInView(fold));
  clear();
  if (!wanted) {
    lastShown = null;
    returnTo(lastPlace);
    return;
  }
  const pattern = patternFor(wanted);
  quoteInRepeats(pattern);
  matches = all(".conversation").flatMap((one) => filter(one, pattern));
  found.value = "no match";
  if (!matches.length) return;
  const marked = matches.slice(0, MOST_MARKED);
  marked.forEach(unfold);
  marked.toReversed().forEach(scrollInItsBox);
  CSS.highlights?.set("found", new Highlight(...marked.map(rangeOf)));
  for (const button of steppers) button.hidden = false;
  // A search that only gains or loses letters at its end goes on from the match that it had.
  const goesOn = lastShown && (wanted.startsWith(earlier) || earlier.startsWith(wanted));
  show(goesOn ? Math.max(0, matches.findIndex(isFromLastShown)) : 0);
}

function endSearch() {
  search.value = "";
  find();
}

const holderOf = (match) => match.first.node.parentElement.closest("[id]");

function isFromLastShown(match) {
  const { node, offset, holder } = lastShown;
  if (node.isConnected) return rangeOf(match).comparePoint(node, offset) <= 0;
  return holderOf(match) === holder; // It was in an excerpt, and those are made anew.
}

function unfold(match) {
  const fold = match.first.node.parentElement.closest("pre")?.closest("details:not([open])");
  if (!fold) return;
  fold.open = true;
  unfolded.push(fold);
}

function scrollInItsBox(match) {
  const box = match.first.node.parentElement.closest("details > pre, .diff");
  if (!box || box.scrollHeight <= box.clientHeight) return;
  const below = rangeOf(match).getBoundingClientRect().top - box.getBoundingClientRect().top;
  box.scrollTop += below - box.clientHeight / 3;
}

function show(index) {
  if (!matches.length) return;
  current = (index + matches.length) % matches.length;
  const match = matches[current];
  lastShown?.holder.classList.remove("matched");
  lastShown = { ...match.first, holder: holderOf(match) };
  lastShown.holder.classList.add("matched");
  unfold(match);
  scrollInItsBox(match);
  scrollBy(0, rangeOf(match).getBoundingClientRect().top - innerHeight * 0.4);
  CSS.highlights?.set("current", new Highlight(rangeOf(match)));
  const turns = all(".turn:not([hidden])").length;
  found.value = `${current + 1} of ${matches.length} in ${turns} turn${turns === 1 ? "" : "s"}`;
}

search.addEventListener("input", () => {
  clearTimeout(pending);
  pending = setTimeout(find, 150);
});
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  if (pending) find();
  else show(current + (event.shiftKey ? -1 : 1));
});
document.getElementById("previous").addEventListener("click", () => show(current - 1));
document.getElementById("next").addEventListener("click", () => show(current + 1));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) endSearch();
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus({ preventScroll: true });
});
