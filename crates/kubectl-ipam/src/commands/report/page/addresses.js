// Addresses as numbers.

/** It is aligned to every prefix, so IPv6 can be moved up by it. */
const IPV6 = 1n << 128n;

/** @param {string} text */
function parseIpv4(text) {
  const parts = /^(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})$/.exec(text)?.slice(1).map(Number);
  return parts?.every((part) => part < 256) ? BigInt(parts.reduce((sum, part) => sum * 256 + part)) : null;
}

/** @param {string} text */
function parseIp(text) {
  if (!text.includes(":")) return parseIpv4(text);
  const [head = [], tail, extra] = text.split("::").map((half) => (half ? half.split(":") : []));
  const zeros = tail ? Array(Math.max(1, 8 - head.length - tail.length)).fill("0") : [];
  const groups = [...head, ...zeros, ...(tail ?? [])];
  if (extra || groups.length !== 8 || !groups.every((group) => /^[0-9a-f]{1,4}$/i.test(group))) return null;
  return IPV6 + BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
}

/** @param {bigint} address */
export function bitsOf(address) {
  return address >= IPV6 ? 128 : 32;
}

/**
 * The prefix around an address that has so many host bits.
 * @param {bigint} address
 * @param {number} hostBits
 * @returns {Span}
 */
export function prefixAround(address, hostBits) {
  const mask = (1n << BigInt(hostBits)) - 1n;
  return { first: address & ~mask, last: address | mask };
}

/**
 * Reads an address, a prefix or `FIRST-LAST`.
 * @param {string} text
 * @returns {Span | null}
 */
export function parseSpan(text) {
  const [, start = "", mark, rest = ""] = /^([^/-]+)(?:([/-])(.+))?$/.exec(text) ?? [];
  const first = parseIp(start.trim());
  if (first === null) return null;
  if (mark === "/") {
    const hostBits = /^\d+$/.test(rest) ? bitsOf(first) - Number(rest) : -1;
    return hostBits >= 0 ? prefixAround(first, hostBits) : null;
  }
  const last = mark ? parseIp(rest.trim()) : first;
  return last !== null && last >= first && bitsOf(last) === bitsOf(first) ? { first, last } : null;
}

/**
 * For a range that the plugin wrote.
 * @param {string} text
 */
export function spanOf(text) {
  // Only an IPv6 address with IPv4's notation at its end is not read above. No pool gives one.
  return parseSpan(text) ?? { first: IPV6, last: IPV6 };
}

/** @param {bigint} address */
function formatIp(address) {
  if (address < IPV6) return [24n, 16n, 8n, 0n].map((shift) => (address >> shift) & 255n).join(".");
  const groups = (address - IPV6).toString(16).padStart(32, "0").match(/.{4}/g) ?? [];
  // The browser knows the short form.
  return new URL(`http://[${groups.join(":")}]`).hostname.slice(1, -1);
}

/**
 * The host bits of the narrowest prefix that has all of a span.
 * @param {Span} span
 */
export function hostBitsOf({ first, last }) {
  return first === last ? 0 : (first ^ last).toString(2).length;
}

/** @param {Span} span */
export function sizeOf({ first, last }) {
  return last - first + 1n;
}

/** @param {Span} span */
export function formatSpan(span) {
  const hostBits = hostBitsOf(span);
  if (hostBits === 0) return formatIp(span.first);
  const isPrefix = sizeOf(span) === 1n << BigInt(hostBits);
  return `${formatIp(span.first)}${isPrefix ? `/${bitsOf(span.first) - hostBits}` : `-${formatIp(span.last)}`}`;
}

/**
 * How many addresses two spans have in common.
 * @param {Span} one
 * @param {Span} other
 */
export function overlap(one, other) {
  const first = one.first > other.first ? one.first : other.first;
  const last = one.last < other.last ? one.last : other.last;
  return last >= first ? last - first + 1n : 0n;
}

/**
 * @param {Span} span
 * @param {Span[]} spans
 */
export function overlapsAny(span, spans) {
  return spans.some((other) => other.first <= span.last && span.first <= other.last);
}
