// The plan: every range under the one that contains it, with what is left between them.

import { hostBitsOf, sizeOf, spanOf } from "./addresses.js";
import { html, meter, number, table } from "./dom.js";

/**
 * IPv6 is planned in /64s, so a large range is told in those.
 * @param {string} range
 */
function sizeInWords(range) {
  const span = spanOf(range);
  return hostBitsOf(span) > 64 ? `${number(sizeOf(span) >> 64n)} × /64` : number(sizeOf(span));
}

/**
 * Where a range lies in the one above it.
 * @param {string} range
 * @param {string} above
 * @param {string} kind
 */
function position(range, above, kind) {
  const [span, whole] = [spanOf(range), spanOf(above)];
  /** @param {bigint} count */
  const percent = (count) => Number((count * 10000n) / sizeOf(whole)) / 100;
  const style = `left:min(${percent(span.first - whole.first)}%, 100% - 3px);width:${percent(sizeOf(span))}%`;
  return html("span", { class: "track", "aria-hidden": "true" }, html("span", { class: kind, style }));
}

/** @param {Present} present */
export function drawPlan({ plan, pools }) {
  /** @type {(Node | string | null)[][]} */
  const rows = [];
  /**
   * @param {PlanNode | null} above
   * @param {PlanNode[]} nodes
   * @param {number} depth
   */
  function add(above, nodes, depth) {
    const parts = [
      ...nodes.map((node) => ({ range: node.range, node })),
      ...(above?.unplanned ?? []).map((range) => ({ range, node: null })),
    ];
    parts.sort((one, other) => Number(spanOf(one.range).first - spanOf(other.range).first));
    for (const { range, node } of parts) {
      const kind = node?.kind ?? "unplanned";
      const pool = pools[node?.pool ?? -1];
      const label = node?.label ?? "Not planned in this cluster";
      rows.push([
        html("span", { class: `range ${kind}`, style: `--depth:${depth}` }, range),
        pool ? html("a", { href: `#pool-${node?.pool}` }, label) : html("span", { class: kind }, label),
        above && position(range, above.range, kind),
        sizeInWords(range),
        pool ? meter(pool.used, pool.capacity) : null,
      ]);
      if (node) add(node, node.children, depth + 1);
    }
  }
  add(null, plan, 0);
  return table("The plan", ["Range", "What it is", "Where it lies", "#Addresses", "Pool in use"], rows);
}
