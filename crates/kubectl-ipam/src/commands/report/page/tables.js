// The parts of the page that are plain tables.

import { html, meter, number, searchLink, table } from "./dom.js";
import { inUnits, poolLink } from "./pools.js";

const MOST_FINDINGS_OF_A_REASON = 200;

/**
 * The fullest first.
 * @param {Pool[]} pools
 */
export function drawFreeSpace(pools) {
  /** @param {Pool} pool */
  const share = (pool) => (pool.free === "0" ? 1 : Number(pool.used) / Number(pool.capacity));
  const ranked = [...pools.entries()].sort(([, one], [, other]) => share(other) - share(one));
  const rows = ranked.map(([place, pool]) => [
    poolLink(pool, place),
    `${pool.kind}, ${pool.family}`,
    meter(pool.used, pool.capacity),
    inUnits(pool.free, pool),
    html("span", { class: "range" }, pool.freeRuns[0]?.range ?? ""),
    html("span", { class: pool.fullAt === null && pool.free !== "0" ? "faint sentence" : "sentence" }, pool.forecast),
  ]);
  return table("Free space", ["Pool", "Kind", "In use", "#Free", "Largest free run", "Forecast"], rows);
}

/**
 * @param {Present} present
 * @param {Entry[]} entries
 */
export function drawNamespaces({ pools, quotas }, entries) {
  /** @type {Map<string, { states: Record<State, number>, total: number, pools: Set<number> }>} */
  const namespaces = new Map();
  for (const { namespace, state, pool } of entries.filter((entry) => entry.namespace)) {
    const states = { "in-use": 0, held: 0, reserved: 0, pending: 0 };
    const usage = namespaces.get(namespace) ?? { states, total: 0, pools: new Set() };
    usage.states[state] += 1;
    usage.total += 1;
    if (pool !== null) usage.pools.add(pool);
    namespaces.set(namespace, usage);
  }
  const ranked = [...namespaces].sort(([, one], [, other]) => other.total - one.total);
  const rows = ranked.map(([name, usage]) => {
    const ofPools = [...usage.pools].map((place) => {
      const pool = /** @type {Pool} */ (pools[place]);
      const quota = quotas.find((it) => it.namespace === name && it.pool === place);
      const family = pool.family === "IPv6" && " (IPv6)";
      return html(
        "span",
        {},
        poolLink(pool, place),
        family,
        quota ? `: ${quota.used} of its quota of ${quota.quota}` : "",
      );
    });
    const bar = html("span", { style: `width:${(100 * usage.total) / (ranked[0]?.[1].total ?? 1)}%` });
    return [
      searchLink(`${name}/`),
      html("span", { class: "bar", "aria-hidden": "true" }, bar),
      ...Object.values(usage.states).map(number),
      html("span", { class: "list" }, ...ofPools),
    ];
  });
  return table("Namespaces", ["Namespace", "Share", "#In use", "#Held", "#Reserved", "#Pending", "Pools"], rows);
}

/** @param {Present["findings"]} findings They are in the order of their severity and reason. */
export function drawFindings(findings) {
  /** @type {Map<string, Present["findings"]>} */
  const groups = new Map();
  for (const finding of findings) {
    const key = `${finding.severity} ${finding.reason}`;
    if (!groups.get(key)?.push(finding)) groups.set(key, [finding]);
  }
  const parts = [...groups.values()].map((group) => {
    const { severity, reason } = /** @type {Present["findings"][0]} */ (group[0]);
    const shown = group.slice(0, MOST_FINDINGS_OF_A_REASON);
    const items = shown.map((it) => html("li", {}, it.message, html("div", { class: "faint" }, `To do: ${it.advice}`)));
    return html(
      "details",
      severity === "note" || group.length > 10 ? {} : { open: "" },
      html(
        "summary",
        {},
        html("span", { class: `badge ${severity}` }, severity),
        ` ${reason} (${number(group.length)})`,
      ),
      html("ul", { class: "findings" }, ...items),
      group.length > shown.length && html("p", {}, "kubectl ipam check -o wide shows the rest."),
    );
  });
  return parts.length > 0 ? parts : [html("p", {}, "kubectl ipam check found nothing.")];
}
