// A link leads to its text, even if that is folded or the search hides it. Back undoes the step.
function reveal(target) {
  if (target?.closest("[hidden]")) endSearch();
  if (target?.matches(".item")) target.querySelector("details")?.setAttribute("open", "");
}

const addressed = () => document.getElementById(location.hash.slice(1));

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  const place = placeOf(link.closest("[id]") ?? beingRead());
  history.replaceState({ place, wanted, current }, "");
  reveal(targetOf(link));
});

addEventListener("popstate", ({ state }) => {
  if (!state) {
    const wasHidden = addressed()?.closest("[hidden]");
    reveal(addressed());
    if (wasHidden) requestAnimationFrame(() => addressed().scrollIntoView());
    return;
  }
  history.replaceState(null, "");
  search.value = state.wanted;
  find();
  show(state.current);
  // The browser first goes back to an offset, which another text may have taken since.
  requestAnimationFrame(() => returnTo(state.place));
});

reveal(addressed());
