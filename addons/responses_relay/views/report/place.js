// The reader's place on the page, which must outlast a search, the Tab key and the Back button.
const nav = document.querySelector("nav");

// A place is an element, and how far below the top of the window it stands.
const placeOf = (element) => ({ id: element.id, top: element.getBoundingClientRect().top });

function isInView(element) {
  const box = element.getBoundingClientRect();
  return box.bottom > nav.offsetHeight && box.top < innerHeight;
}

function returnTo(place) {
  const element = document.getElementById(place.id);
  if (element.getClientRects().length) scrollBy(0, placeOf(element).top - place.top);
}

// What is being read: the search's match, or else the first turn or section in view.
function beingRead() {
  const candidates = [...all(".matched"), ...all(".turn"), ...all("body > [id]")];
  return candidates.find(isInView) ?? document.querySelector("header");
}

// The bar comes first in the page, so from its end the Tab key would lead to the page's top.
nav.addEventListener("keydown", (event) => {
  const last = all("input, button, a", nav).findLast((one) => one.offsetParent);
  if (event.key !== "Tab" || event.shiftKey || event.target !== last || !scrollY) return;
  event.preventDefault();
  const element = beingRead();
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
});
