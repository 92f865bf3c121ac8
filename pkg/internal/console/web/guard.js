// Buttons whose effect cannot be undone. The page changes by itself, so one of them can take the place of another
// between a person's decision and their click. Such a click does nothing.

/** How long a button must stand still before it takes a click. A person needs about this long to notice a change. */
const settleMS = 500;

/** How often the buttons are measured. No event reports every way in which an element can move. */
const measureEveryMS = 100;

/**
 * Where each button is, and since when. `cameToPointer` means that the button appeared or moved under the mouse
 * pointer, so the person has not aimed at it.
 * @type {WeakMap<Element, {place: string, since: number, cameToPointer: boolean}>}
 */
const buttonPlaces = new WeakMap();

const pointer = { x: -1, y: -1, pressedAt: 0 };

/** @param {Element} button */
function measureButton(button) {
  const { left, top, right, bottom } = button.getBoundingClientRect();
  const place = [left, top, right, bottom].map(Math.round).join();
  const known = buttonPlaces.get(button);
  if (known?.place === place) return known;
  const cameToPointer = pointer.x >= left && pointer.x <= right && pointer.y >= top && pointer.y <= bottom;
  const moved = { place, since: performance.now(), cameToPointer };
  buttonPlaces.set(button, moved);
  return moved;
}

/** Starts to keep track of the pointer and the guarded buttons. */
function watchGuardedButtons() {
  const buttons = document.getElementsByClassName("guarded");
  setInterval(() => {
    for (const button of buttons) measureButton(button);
  }, measureEveryMS);
  // Nobody saw what changed while the tab was hidden.
  document.addEventListener("visibilitychange", () => {
    for (const button of buttons) buttonPlaces.delete(button);
  });
  addEventListener("pointermove", (event) => {
    // A finger does not rest on the screen between taps.
    if (event.pointerType === "touch") return;
    pointer.x = event.clientX;
    pointer.y = event.clientY;
  });
  addEventListener("pointerdown", (event) => {
    pointer.pressedAt = event.timeStamp;
  });
}

/**
 * An action that takes a click only if the person can have aimed at it. Each button must stand for one thing all its
 * life. That also makes the keyboard safe, since the focus never passes to a new button by itself.
 * @param {string} label
 * @param {HTMLElement} report Where a failure, or a click that did nothing, is shown.
 * @param {() => Promise<unknown>} act
 */
function guardedAction(label, report, act, kind = "") {
  const button = action(label, report, act, `guarded ${kind}`);
  button.addEventListener("pointerleave", () => {
    measureButton(button).cameToPointer = false;
  });

  /** @param {MouseEvent} click */
  const stopIfNotAimed = (click) => {
    const byKeyboard = click.detail === 0;
    if (byKeyboard) return;
    const measured = measureButton(button);
    const repeated = click.detail > 1;
    const settled = pointer.pressedAt - measured.since >= settleMS;
    if (settled && !repeated && !measured.cameToPointer) return;

    click.stopImmediatePropagation();
    // Starting the wait again means that a run of quick clicks never gets through.
    measured.since = performance.now();
    if (repeated) return;
    measured.cameToPointer = false;
    const hint = "This button had only just come here, so nothing was done. Check it, then click once.";
    fill(report, h("p", { class: "hint", role: "status" }, hint));
  };
  button.addEventListener("click", stopIfNotAimed, { capture: true });
  // An ignored click must not take the focus either, or a held Enter would press the button.
  button.addEventListener("mousedown", (event) => event.preventDefault());
  return button;
}
