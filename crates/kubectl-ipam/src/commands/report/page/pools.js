// A card for each family of each pool.

import { counted, html, meter, number } from "./dom.js";
import { Grid } from "./grid.js";
import { drawTrend } from "./trend.js";

/**
 * @param {string} count
 * @param {Pool} pool
 */
export function inUnits(count, pool) {
  return pool.blockSize === null ? counted(count, "address") : `${counted(count, "block")} of /${pool.blockSize}`;
}

/**
 * @param {Pool} pool
 * @param {number} place
 */
export function poolLink(pool, place) {
  return html("a", { href: `#pool-${place}` }, pool.name);
}

/** @param {Pool} pool */
function facts(pool) {
  const runs = pool.freeRuns.map(({ range, count }) =>
    html("li", {}, html("span", { class: "range" }, range), html("span", { class: "faint" }, number(count))),
  );
  const usage = `${number(pool.used)} of ${inUnits(pool.capacity, pool)}`;
  return html(
    "div",
    { class: "facts" },
    html("p", {}, meter(pool.used, pool.capacity), usage),
    drawTrend(pool),
    html("p", { class: pool.fullAt === null ? "faint sentence" : "sentence" }, pool.forecast),
    runs.length > 0 && html("details", {}, html("summary", {}, "Largest free runs"), html("ul", {}, ...runs)),
  );
}

/**
 * A grid is drawn only once its card comes near the window, so that a thousand pools open as fast as ten.
 * @param {Pool[]} pools
 * @param {Entry[]} entries
 * @param {HTMLElement} choice The radio buttons for the colouring.
 */
export function drawPools(pools, entries, choice) {
  /** @type {Grid[]} */
  const grids = [];
  const colouring = () => (choice.querySelector("[value=tenant]:checked") ? "tenant" : "state");
  choice.addEventListener("change", () => {
    for (const grid of grids) grid.draw();
  });
  const busiestFirst = [...pools.entries()].sort(([, one], [, other]) => Number(other.used) - Number(one.used));
  return busiestFirst.map(([place, pool]) => {
    const body = html("div", { class: "body" }, facts(pool));
    const card = html(
      "article",
      { id: `pool-${place}`, class: "card", tabindex: "-1" },
      html(
        "h3",
        {},
        pool.name,
        html("span", { class: "faint" }, `${pool.kind}, ${pool.family}`),
        pool.state !== "Ready" && html("span", { class: "badge warning" }, pool.state),
      ),
      pool.description && html("p", { class: "description" }, pool.description),
      html("p", { class: "faint" }, [pool.ranges.join(", "), ...pool.selects].join(" · ")),
      body,
    );
    const draw = () => {
      observer.disconnect();
      if (body.querySelector(".grid")) return;
      const grid = new Grid(pool, entries, colouring);
      grids.push(grid);
      body.prepend(grid.element);
    };
    const observer = new IntersectionObserver((changes) => changes.some((it) => it.isIntersecting) && draw(), {
      rootMargin: "1500px",
    });
    observer.observe(card);
    addEventListener("beforeprint", draw);
    return card;
  });
}
