// The search for an address, a range or an owner, now and in the history.

import { overlapsAny, parseSpan, spanOf } from "./addresses.js";
import { counted, html, searchLink, table, time } from "./dom.js";
import { poolLink } from "./pools.js";

const MOST_ROWS = 200;

/**
 * @param {string} title
 * @param {string[]} header
 * @param {number} count
 * @param {(Node | string | null)[][]} rows
 */
function results(title, header, count, rows) {
  const shown = count > rows.length ? `, of which the first ${rows.length} are shown` : "";
  const heading = html("h3", {}, title, html("span", { class: "faint" }, `${counted(count, "record")}${shown}`));
  return count > 0 ? [heading, table(title, header, rows)] : [heading];
}

export class Search {
  /**
   * @param {Present} present
   * @param {Entry[]} entries
   * @param {() => Past} readPast
   */
  constructor(present, entries, readPast) {
    this.present = present;
    this.entries = entries;
    this.readPast = readPast;
    /** @type {{ notes: string[], tenures: { span: Span, tenure: Tenure }[] } | null} */
    this.past = null;
  }

  /**
   * Where the span lies, whoever has it.
   * @param {Span} span
   * @param {boolean} isTaken
   */
  locate(span, isTaken) {
    const node = this.present.nodeAddresses.find(([address]) => overlapsAny(spanOf(address), [span]));
    const around = [...this.present.pools.entries()].filter(([, pool]) => overlapsAny(span, pool.ranges.map(spanOf)));
    const givers = around.filter(([, pool]) => overlapsAny(span, pool.usable.map(spanOf)));
    const places = (givers.length > 0 ? givers : around).map(([place, pool]) => {
      const how = isTaken ? "In " : givers.length > 0 ? "Free, in " : "Not given out by ";
      return html("p", {}, how, poolLink(pool, place), ` (${pool.kind}).`);
    });
    if (node) places.unshift(html("p", {}, `${node[0]} is the own address of `, searchLink(node[1]), "."));
    return places.length > 0 ? places : [html("p", {}, "Outside every pool and ServiceCIDR.")];
  }

  /** @param {string} query */
  answer(query) {
    const [span, words] = [parseSpan(query), query.toLowerCase()];
    /** @type {(where: Span, texts: string[]) => boolean} */
    const matches = (where, texts) =>
      span ? overlapsAny(where, [span]) : texts.some((text) => text.toLowerCase().includes(words));
    const now = this.entries.filter((it) => matches(it, [it.address, it.owner, it.node, it.workload, it.note]));
    const ofNow = now.slice(0, MOST_ROWS).map((entry) => {
      const pool = this.present.pools[entry.pool ?? -1];
      return [
        searchLink(entry.address),
        entry.state,
        entry.owner ? searchLink(entry.owner) : "no one",
        pool ? poolLink(pool, entry.pool ?? 0) : null,
        entry.since ? time(entry.since) : "",
        entry.node,
        entry.workload,
        html("span", { class: "description" }, entry.note),
      ];
    });

    if (!this.past) {
      const { notes, tenures } = this.readPast();
      this.past = { notes, tenures: tenures.map((tenure) => ({ span: spanOf(tenure[0]), tenure })) };
    }
    const past = this.past.tenures.filter(({ span, tenure: [address, , owner, , , , by, node] }) =>
      matches(span, [address, owner, by, node]),
    );
    const ofPast = past
      .slice(0, MOST_ROWS)
      .map(({ tenure: [address, state, owner, from, until, isExact, by, node] }) => [
        searchLink(address),
        state,
        owner ? searchLink(owner) : "no one",
        time(from),
        until === null ? "" : time(until),
        isExact ? "exact" : html("span", { class: "badge warning" }, "at most"),
        by,
        node,
      ]);
    const nowHeader = ["Address", "State", "Owner", "Pool", "Since", "Node", "Workload", "Note"];
    const pastHeader = ["Address", "State", "Owner", "From", "Until", "Times", "Asked by", "Node"];
    return [
      ...(span ? this.locate(span, now.length > 0) : []),
      ...results("Now", nowHeader, now.length, ofNow),
      ...results("History", pastHeader, past.length, ofPast),
      ...this.past.notes.map((note) => html("p", { class: "faint" }, note)),
    ];
  }
}
