// The chart is one stop for the Tab key. If it has to scroll, a small copy shows the whole run.
function enableArrowKeys(plot) {
  const bars = all(".slot > a", plot);
  plot.addEventListener("keydown", (event) => {
    const from = bars.indexOf(event.target);
    const steps = { ArrowLeft: -1, ArrowRight: 1, Home: -bars.length, End: bars.length };
    if (from < 0 || !(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const to = Math.max(0, Math.min(bars.length - 1, from + steps[event.key]));
    for (const bar of bars) bar.tabIndex = bar === bars[to] ? 0 : -1;
    bars[to].focus();
  });
}

function enableMap(plot, map) {
  const frame = map.querySelector(".window");
  const follow = () => {
    map.toggleAttribute("hidden", plot.scrollWidth <= plot.clientWidth + 20);
    frame.setAttribute("x", `${(100 * plot.scrollLeft) / plot.scrollWidth}%`);
    frame.setAttribute("width", `${(100 * plot.clientWidth) / plot.scrollWidth}%`);
  };
  const lead = (event) => {
    if (!event.buttons) return;
    const box = map.getBoundingClientRect();
    const share = (event.clientX - box.left) / box.width;
    plot.scrollLeft = share * plot.scrollWidth - plot.clientWidth / 2;
  };
  plot.addEventListener("scroll", follow);
  new ResizeObserver(follow).observe(plot);
  map.addEventListener("pointerdown", lead);
  map.addEventListener("pointermove", lead);
}

for (const plot of all(".plot")) {
  enableArrowKeys(plot);
  enableMap(plot, document.querySelector(".map"));
}
