// A box that stays at its end as its content grows, unless the reader has scrolled away from there.

/** A reader who is within this many pixels of the end is following it. */
const followingDistance = 80;

class Scroller {
  content = h("div", "scrolled");
  element = h("div", { class: "scroller", tabindex: 0, role: "log", "aria-label": "Timeline" }, this.content);
  #isFollowing = true;
  #lastTop = 0;

  constructor() {
    const box = this.element;
    // Only a move upwards is the reader's. The end also gets further away when the content or the box changes size.
    box.addEventListener("scroll", () => {
      const isNearEnd = box.scrollHeight - box.scrollTop - box.clientHeight < followingDistance;
      this.#isFollowing = isNearEnd || (this.#isFollowing && box.scrollTop >= this.#lastTop);
      this.#lastTop = box.scrollTop;
    });
    const sizes = new ResizeObserver(() => {
      if (!this.#isFollowing) return;
      box.scrollTop = box.scrollHeight;
      this.#lastTop = box.scrollTop;
    });
    sizes.observe(box);
    sizes.observe(this.content);
    // What the reader has unfolded must not be scrolled away.
    box.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("summary")) this.#isFollowing = false;
    });
  }

  /**
   * Replaces the content with more that ends in the same way, and keeps the reader's place.
   * @param {Child[]} content
   */
  extendUpwards(...content) {
    const fromEnd = this.element.scrollHeight - this.element.scrollTop;
    fill(this.content, content);
    this.element.scrollTop = this.element.scrollHeight - fromEnd;
  }

  /** Goes to the end, and stays there. */
  follow() {
    this.#isFollowing = true;
    this.element.scrollTop = this.element.scrollHeight;
  }
}
