// A pool's use over time, and the line that leads to its being full.

import { number, svg, time } from "./dom.js";

const CHART = { left: 48, right: 312, top: 14, bottom: 92 };

/** @param {Pool} pool */
export function drawTrend({ samples, capacity, fullAt, forecast }) {
  const [start, end] = [samples[0], samples.at(-1)];
  if (!start || !end) return null;
  // A date far off would leave the past no room.
  const fullSoon = fullAt !== null && fullAt - end[0] <= 5 * (end[0] - start[0]) ? fullAt : null;
  const most = Math.max(1, ...samples.map(([, count]) => count));
  const ceiling = fullSoon !== null || Number(capacity) <= 4 * most ? Math.max(most, Number(capacity)) : most;
  const until = fullSoon ?? end[0];
  /** @type {(point: [number, number]) => string} */
  const place = ([when, count]) => {
    const x = CHART.left + ((CHART.right - CHART.left) * (when - start[0])) / (until - start[0]);
    return `${x.toFixed(1)},${(CHART.bottom - ((CHART.bottom - CHART.top) * count) / ceiling).toFixed(1)}`;
  };
  /** @type {(kind: string, points: [number, number][]) => Element} */
  const line = (kind, points) => svg("polyline", { class: kind, points: points.map(place).join(" ") });
  /** @type {(x: number, y: number, anchor: string, text: string) => Element} */
  const label = (x, y, anchor, text) => svg("text", { x: `${x}`, y: `${y}`, "text-anchor": anchor }, text);
  /** @param {number} when */
  const date = (when) => (until - start[0] < 86400 ? `${time(when).slice(11, 16)}Z` : time(when).slice(0, 10));
  /** @param {number} count */
  const level = (count) =>
    line("axis", [
      [start[0], count],
      [until, count],
    ]);
  const summary = `From ${number(start[1])} at ${time(start[0])} to ${number(end[1])} at ${time(end[0])}; ${forecast}`;
  return svg(
    "svg",
    { class: "trend", viewBox: "0 0 320 112", role: "img", "aria-label": summary },
    line("area", [[start[0], 0], ...samples, [end[0], 0]]),
    level(0),
    level(ceiling),
    line("past", samples),
    fullSoon !== null && line("ahead", [end, [fullSoon, ceiling]]),
    label(CHART.left - 5, CHART.top + 4, "end", number(ceiling)),
    label(CHART.left - 5, CHART.bottom + 4, "end", "0"),
    ceiling === Number(capacity) && label(CHART.left, CHART.top - 4, "start", "full"),
    label(CHART.left, CHART.bottom + 15, "start", date(start[0])),
    label(CHART.right, CHART.bottom + 15, "end", date(until)),
  );
}
