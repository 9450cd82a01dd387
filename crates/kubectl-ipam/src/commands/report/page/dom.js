// Building the page. All text goes in as text nodes, so nothing from the cluster can become markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no element ${id}`);
  return element;
}

/**
 * @param {string} label
 * @param {string[]} header A title that starts with `#` is that of a column of numbers.
 * @param {Child[][]} rows
 */
export function table(label, header, rows) {
  /** @param {number} column */
  const kind = (column) => ({ class: header[column]?.startsWith("#") ? "number" : "" });
  const titles = header.map((title, column) => html("th", { scope: "col", ...kind(column) }, title.replace("#", "")));
  const body = html("tbody");
  for (const cells of rows) body.append(html("tr", {}, ...cells.map((cell, column) => html("td", kind(column), cell))));
  // It can take the focus, so that it can be scrolled by keyboard.
  const frame = { class: "scroll", tabindex: "0", role: "region", "aria-label": label };
  return html("div", frame, html("table", {}, html("thead", {}, html("tr", {}, ...titles)), body));
}

/** @param {bigint | number | string} count */
export function number(count) {
  const exact = BigInt(count);
  if (exact < 10n ** 12n) return exact.toLocaleString("en");
  const [digits, power = ""] = Number(exact).toExponential(1).split("e+");
  return `${digits} × 10${[...power].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[Number(digit)]).join("")}`;
}

/**
 * @param {bigint | number | string} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${BigInt(count) === 1n ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

/** @param {number} seconds */
export function time(seconds) {
  return `${new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ")}Z`;
}

/**
 * A bar with its percentage beside it. Only a full one says 100%, and only an empty one 0%.
 * @param {bigint | number | string} used
 * @param {bigint | number | string} capacity
 */
export function meter(used, capacity) {
  const isFull = BigInt(used) >= BigInt(capacity);
  const percent = isFull ? 100 : Number((BigInt(used) * 100n) / BigInt(capacity));
  const isSlight = percent === 0 && BigInt(used) > 0n;
  const bar = html("span", { class: "bar" }, html("span", { style: `width:${isSlight ? 2 : percent}%` }));
  return html("span", { class: `meter ${percent >= 90 ? "high" : ""}` }, bar, isSlight ? "<1%" : `${percent}%`);
}

/** @param {string} query */
export function searchLink(query) {
  return html("a", { href: `#q=${encodeURIComponent(query)}` }, query);
}
