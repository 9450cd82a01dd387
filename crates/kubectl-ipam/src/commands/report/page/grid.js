// A pool as a grid of at most 256 cells. In a large pool a cell is a prefix, and opens as a grid of its own.

import { bitsOf, formatSpan, hostBitsOf, overlap, overlapsAny, prefixAround, spanOf } from "./addresses.js";
import { counted, html, number, searchLink, time } from "./dom.js";

const CELL_BITS = 8;
const COLUMNS = 32;
const LETTERS = "ABCDEFG";

/** Each state has a mark as well as a colour. */
const MARKS = { "in-use": "", held: "H", reserved: "R", pending: "P" };

/**
 * @typedef {object} Cell
 * @property {Span} span
 * @property {bigint} usable How many addresses or blocks of it the pool can give.
 * @property {Entry[]} entries
 * @property {number} taken
 */

/**
 * The commonest values first.
 * @param {string[]} values
 */
function tally(values) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((one, other) => other[1] - one[1]);
}

export class Grid {
  /**
   * @param {Pool} pool
   * @param {Entry[]} entries All of the cluster's.
   * @param {() => Colouring} colouring
   */
  constructor(pool, entries, colouring) {
    this.usable = pool.usable.map(spanOf);
    const ranges = pool.ranges.map(spanOf);
    const whole = { first: ranges[0]?.first ?? 0n, last: ranges.at(-1)?.last ?? 0n };
    this.unitBits = pool.blockSize === null ? 0 : bitsOf(whole.first) - pool.blockSize;
    this.noun = pool.blockSize === null ? "address" : "block";
    this.entries = entries.filter((entry) => overlapsAny(entry, [whole]) && overlapsAny(entry, this.usable));
    this.tenants = tally(this.entries.map((entry) => entry.namespace).filter(Boolean))
      .slice(0, LETTERS.length)
      .map(([name]) => name);
    this.colouring = colouring;
    /** The prefixes that have been opened, the whole pool first. */
    this.path = [prefixAround(whole.first, Math.max(hostBitsOf(whole), this.unitBits))];
    /** @type {Cell[]} */
    this.cells = [];
    /** @type {HTMLElement[]} */
    this.buttons = [];
    this.board = html("div", { class: "board", role: "grid", "aria-label": `The map of ${pool.name}` });
    this.crumbs = html("div", { class: "crumbs" });
    this.legend = html("div", { class: "legend" });
    this.caption = html("p", { class: "caption" });
    this.element = html("div", { class: "grid" }, this.crumbs, this.board, this.legend, this.caption);
    this.board.addEventListener("keydown", (event) => this.onKey(event));
    this.draw();
  }

  /** @param {Span} view */
  divide(view) {
    const cellBits = Math.max(this.unitBits, hostBitsOf(view) - CELL_BITS);
    /** @param {bigint} address */
    const placeOf = (address) => Number((address - view.first) >> BigInt(cellBits));
    const cells = Array.from({ length: placeOf(view.last) + 1 }, (_, place) => {
      const span = prefixAround(view.first + (BigInt(place) << BigInt(cellBits)), cellBits);
      const usable = this.usable.reduce((sum, range) => sum + overlap(range, span), 0n) >> BigInt(this.unitBits);
      return { span, usable, entries: /** @type {Entry[]} */ ([]), taken: 0 };
    });
    for (const entry of this.entries.filter((entry) => overlapsAny(entry, [view]))) {
      const end = Math.min(placeOf(entry.last), cells.length - 1);
      for (const cell of cells.slice(Math.max(placeOf(entry.first), 0), end + 1)) {
        // Several owners may share one address, and a block from another pool may be larger than this pool's.
        const unit = entry.first >> BigInt(this.unitBits);
        const isNew = cell.entries.length === 0 || unit !== (cell.entries.at(-1)?.first ?? 0n) >> BigInt(this.unitBits);
        cell.taken += isNew ? Math.max(1, Number(overlap(entry, cell.span) >> BigInt(this.unitBits))) : 0;
        cell.entries.push(entry);
      }
    }
    return cells;
  }

  /** @param {Cell} cell */
  isUnit(cell) {
    return hostBitsOf(cell.span) <= this.unitBits;
  }

  /**
   * @param {Cell} cell
   * @returns {[kind: string, mark: string]}
   */
  look(cell) {
    if (cell.entries.length === 0) return [cell.usable > 0n ? "free" : "outside", ""];
    if (this.colouring() === "state") {
      const state = /** @type {State} */ (tally(cell.entries.map((entry) => entry.state))[0]?.[0]);
      return [state, MARKS[state]];
    }
    const place = this.tenants.indexOf(tally(cell.entries.map((entry) => entry.namespace))[0]?.[0] ?? "");
    return place < 0 ? ["other", ""] : [`tenant-${place}`, LETTERS.charAt(place)];
  }

  /**
   * @param {Cell} cell
   * @returns {(Node | string)[]}
   */
  describe(cell) {
    const [name, entry] = [searchLink(formatSpan(cell.span)), cell.entries[0]];
    if (!entry && cell.usable === 0n) return [name, " is not given out by this pool"];
    if (!this.isUnit(cell)) {
      const parts = tally(
        cell.entries.map((it) => (this.colouring() === "state" ? it.state : it.namespace || "nodes")),
      );
      const summary = parts.slice(0, 4).map(([what, count]) => `${number(count)} ${what}`);
      const free = `${counted(cell.usable > cell.taken ? cell.usable - BigInt(cell.taken) : 0, this.noun)} free`;
      return [name, `: ${[...summary, free].join(", ")}`];
    }
    if (!entry) return [name, " is free"];
    const more = cell.entries.length > 1 ? ` and ${cell.entries.length - 1} more` : "";
    const rest = `${more}${entry.since ? `, since ${time(entry.since)}` : ""}${entry.note ? `: ${entry.note}` : ""}`;
    const how = entry.state === "in-use" ? " is in use by " : ` is ${entry.state} for `;
    return [name, how, entry.owner ? searchLink(entry.owner) : "no one", rest];
  }

  draw() {
    const view = /** @type {Span} */ (this.path.at(-1));
    const all = this.divide(view);
    // Rows that the pool has no part in are left out.
    const rows = Array.from({ length: Math.ceil(all.length / COLUMNS) }, (_, row) =>
      all.slice(row * COLUMNS, (row + 1) * COLUMNS),
    ).filter((cells) => cells.some((cell) => cell.usable > 0n || cell.entries.length > 0));
    this.cells = rows.flat();
    this.buttons = this.cells.map((cell, place) => this.drawCell(cell, place));
    this.board.replaceChildren(
      ...rows.map((cells, row) => {
        const start = formatSpan(prefixAround(cells[0]?.span.first ?? 0n, 0));
        const buttons = this.buttons.slice(row * COLUMNS, (row + 1) * COLUMNS);
        return html("div", { role: "row" }, html("span", { role: "rowheader" }, start), ...buttons);
      }),
    );
    this.buttons[this.firstOfInterest()]?.setAttribute("tabindex", "0");
    this.drawCrumbs();
    this.drawLegend();
    const first = this.cells[0];
    const prefix = first && `/${bitsOf(view.first) - hostBitsOf(first.span)}`;
    const hint =
      first && !this.isUnit(first) ? `a ${prefix}, filled as far as it is used. Open one to see inside.` : "";
    this.caption.replaceChildren(first ? `Each cell is ${hint || `one ${this.noun}.`}` : "The pool can give nothing.");
  }

  firstOfInterest() {
    const taken = this.cells.findIndex((cell) => cell.entries.length > 0);
    return taken < 0 ? this.cells.findIndex((cell) => cell.usable > 0n) : taken;
  }

  /**
   * @param {Cell} cell
   * @param {number} place
   */
  drawCell(cell, place) {
    const [kind, mark] = this.look(cell);
    const isPartly = cell.taken > 0 && cell.usable > cell.taken;
    const share = isPartly ? Math.max(15, Math.min(90, (100 * cell.taken) / Number(cell.usable))) : 100;
    const label = html("span", {}, ...this.describe(cell)).textContent;
    const attributes = { role: "gridcell", tabindex: "-1", "aria-label": label, style: `--share:${share}%` };
    const button = html("div", { class: `cell ${kind}${isPartly ? " partly" : ""}`, ...attributes }, mark);
    const show = () => this.caption.replaceChildren(...this.describe(cell));
    button.addEventListener("focus", show);
    button.addEventListener("pointerenter", () => this.board.contains(document.activeElement) || show());
    button.addEventListener("click", () => (this.isUnit(cell) ? this.focus(place) : this.open(cell)));
    return button;
  }

  drawCrumbs() {
    const crumbs = this.path.map((view, depth) => {
      if (depth === this.path.length - 1) return html("strong", {}, formatSpan(view));
      const button = html("button", { type: "button" }, formatSpan(view));
      button.addEventListener("click", () => this.goBackTo(depth));
      return button;
    });
    this.crumbs.replaceChildren(...(this.path.length > 1 ? crumbs : []));
  }

  drawLegend() {
    const looks = new Map(this.cells.map((cell) => this.look(cell)));
    /** @type {Record<string, string>} */
    const words = { "in-use": "in use", outside: "not in the pool", other: this.tenants.length ? "others" : "taken" };
    const items = [...looks].sort().map(([kind, mark]) => {
      const name = kind.startsWith("tenant-") ? this.tenants[LETTERS.indexOf(mark)] : (words[kind] ?? kind);
      return html("span", {}, html("span", { class: `cell ${kind}`, "aria-hidden": "true" }, mark), name ?? "");
    });
    this.legend.replaceChildren(...items);
  }

  /** @param {number} place */
  focus(place) {
    const button = this.buttons[place];
    if (!button) return;
    for (const other of this.buttons) other.tabIndex = other === button ? 0 : -1;
    button.focus();
  }

  /**
   * Goes straight to the part of the cell that is used, since IPv6 would otherwise take a dozen steps.
   * @param {Cell} cell
   */
  open(cell) {
    if (cell.usable === 0n && cell.entries.length === 0) return;
    const used = {
      first: cell.entries[0]?.first ?? cell.span.first,
      last: cell.entries.at(-1)?.last ?? cell.span.last,
    };
    const hostBits = Math.min(hostBitsOf(cell.span), Math.max(hostBitsOf(used), this.unitBits + CELL_BITS));
    this.path.push(prefixAround(used.first > cell.span.first ? used.first : cell.span.first, hostBits));
    this.draw();
    this.focus(this.firstOfInterest());
  }

  /** @param {number} depth */
  goBackTo(depth) {
    const left = this.path.splice(depth + 1);
    this.draw();
    this.focus(this.cells.findIndex((cell) => overlapsAny(cell.span, left)));
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const place = this.buttons.indexOf(/** @type {HTMLElement} */ (event.target));
    const cell = this.cells[place];
    /** @type {Record<string, number>} */
    const moves = {
      ArrowLeft: place - 1,
      ArrowRight: place + 1,
      ArrowUp: place - COLUMNS,
      ArrowDown: place + COLUMNS,
      Home: 0,
      End: this.cells.length - 1,
    };
    const target = moves[event.key];
    if (!cell || event.altKey || event.ctrlKey || event.metaKey) return;
    if (target !== undefined) this.focus(target);
    else if (event.key === "Escape" && this.path.length > 1) this.goBackTo(this.path.length - 2);
    else if (event.key !== "Enter" && event.key !== " ") return;
    else if (this.isUnit(cell)) this.caption.querySelector("a")?.click();
    else this.open(cell);
    event.preventDefault();
  }
}
