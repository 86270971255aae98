// What every page gains from script. Each works without it.

/** How long a form that has been sent ignores a second click, in milliseconds. */
const QUIET_AFTER_SENDING = 3000;

/** @type {WeakMap<EventTarget, number>} */
const sentAt = new WeakMap();

// The server acts on a form only once, but a second click would hide its first answer, which may have a new key's secret.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post" || event.defaultPrevented) return;
  if (event.timeStamp - (sentAt.get(form) ?? -Infinity) < QUIET_AFTER_SENDING) event.preventDefault();
  else sentAt.set(form, event.timeStamp);
});

// An error may be the answer to a post. This has Back and reload fetch its address, and not offer to send the form again.
if (document.querySelector("[data-is-error]")) history.replaceState(null, "");

document.addEventListener("click", (event) => {
  const picker = document.querySelector(".range details[open]");
  if (event.target instanceof Node && !picker?.contains(event.target)) picker?.removeAttribute("open");
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".range details[open]")?.removeAttribute("open");
});

/**
 * Makes a chart one stop for Tab, with the arrow keys moving through its bars. A finger slides along it to read them, and
 * taps the one that it has chosen to open that.
 * @param {Element} plot
 */
export function wireChart(plot) {
  const bars = [...plot.querySelectorAll("a")];
  /** @param {HTMLAnchorElement | undefined} chosen */
  const choose = (chosen) => {
    if (!chosen) return;
    for (const bar of bars) bar.tabIndex = bar === chosen ? 0 : -1;
    chosen.focus({ preventScroll: true });
  };
  /** @param {number} x */
  const barAt = (x) => bars.findLast((bar) => bar.getBoundingClientRect().left <= x) ?? bars[0];
  for (const bar of bars.slice(1)) bar.tabIndex = -1;

  plot.addEventListener("keydown", (event) => {
    if (!(event instanceof KeyboardEvent) || event.altKey || event.metaKey) return;
    const at = bars.findIndex((bar) => bar === document.activeElement);
    /** @type {Record<string, number>} */
    const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length - 1 };
    if (!(event.key in moves)) return;
    event.preventDefault();
    choose(bars[moves[event.key]]);
  });

  let isFirstTap = false;
  for (const name of ["pointerdown", "pointermove"]) {
    plot.addEventListener(name, (event) => {
      if (!(event instanceof PointerEvent)) return;
      const [bar, isTouch] = [barAt(event.clientX), event.pointerType === "touch"];
      if (name === "pointerdown") isFirstTap = isTouch && bar !== document.activeElement;
      if (isTouch) choose(bar);
    });
  }
  plot.addEventListener("click", (event) => {
    if (isFirstTap) event.preventDefault();
    isFirstTap = false;
  });
}

document.querySelectorAll(".plot").forEach(wireChart);
