// Reads the data, draws each section, and ties the search to its field and to the page's links.

import { spanOf } from "./addresses.js";
import { byId, counted, html, number, time } from "./dom.js";
import { drawPlan } from "./plan.js";
import { drawPools } from "./pools.js";
import { Search } from "./search.js";
import { drawFindings, drawFreeSpace, drawNamespaces } from "./tables.js";

/** @param {Present} present */
function readEntries(present) {
  return present.entries.map(([address, state, owner, pool, since, node, workload, note]) => {
    const { first, last } = spanOf(address);
    const [, namespace = "", name] = (owner ?? "").split("/");
    const texts = { owner: owner ?? "", node: node ?? "", workload: workload ?? "", note: note ?? "" };
    return { first, last, address, state, pool, since, namespace: name ? namespace : "", ...texts };
  });
}

/** @param {Present} present */
function summary({ pools, entries, findings }) {
  /** @param {string} severity */
  const found = (severity) => findings.filter((finding) => finding.severity === severity).length;
  const full = pools.filter((pool) => pool.state === "Full").length;
  const [next] = pools.filter((pool) => pool.fullAt !== null).sort((a, b) => (a.fullAt ?? 0) - (b.fullAt ?? 0));
  const names = new Set(pools.map((pool) => `${pool.kind} ${pool.name}`));
  /** @type {(target: string, figure: string, words: string) => Element} */
  const tile = (target, figure, words) => html("a", { href: target }, html("strong", {}, figure), words);
  return [
    tile("#pools", counted(names.size, "pool"), full ? `${full} full` : "none is full"),
    tile("#namespaces", `${number(new Set(entries.map(([address]) => address)).size)} taken`, "addresses and blocks"),
    next
      ? tile("#free", time(next.fullAt ?? 0).slice(0, 10), `${next.name} is the next to fill up`)
      : tile("#free", "No date", "on which a pool will be full"),
    tile("#findings", counted(found("error"), "error"), counted(found("warning"), "warning")),
  ];
}

/** @param {Search} search */
function connectSearch(search) {
  const field = /** @type {HTMLInputElement} */ (byId("query"));
  const show = () => {
    const query = field.value.trim();
    byId("search").hidden = !query;
    byId("results").replaceChildren(...(query ? search.answer(query) : []));
    if (query) byId("search").scrollIntoView();
  };
  const followLink = () => {
    const query = new URLSearchParams(location.hash.slice(1)).get("q");
    if (query === null) return;
    field.value = query;
    show();
    byId("search").focus();
  };
  let typing = 0;
  field.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(show, 150);
  });
  field.addEventListener("keydown", (event) => event.key === "Enter" && show());
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field) return;
    event.preventDefault();
    field.select();
    field.focus();
  });
  addEventListener("hashchange", followLink);
  // A link to the search that is already in the address bar changes nothing there.
  addEventListener("click", (event) => {
    if (event.target instanceof HTMLAnchorElement && event.target.hash === location.hash) followLink();
  });
  followLink();
}

function start() {
  /** @type {Present} */
  const present = JSON.parse(byId("present").textContent);
  const entries = readEntries(present);
  document.title = `Address plan of ${present.title}`;
  byId("title").append(present.title);
  byId("written").append(`As of ${time(present.writtenAt)}, by Cadastre ${present.version}. All times are in UTC.`);
  byId("summary").append(...summary(present));
  byId("plan").append(drawPlan(present));
  byId("pools").append(...drawPools(present.pools, entries, byId("colouring")));
  byId("free").append(drawFreeSpace(present.pools));
  byId("namespaces").append(drawNamespaces(present, entries));
  byId("findings").append(...drawFindings(present.findings));
  connectSearch(new Search(present, entries, () => JSON.parse(byId("past").textContent)));
}

start();
