/** The keys under `prefix` in (after, until]. An absent bound is open. */
export interface KeySpan {
  prefix: string;
  after?: string | undefined;
  until?: string | undefined;
}

/** A span to list. With `isFolder` it is a folder of a layout, in which only the spans of a period are listed. */
export interface PlannedSpan extends KeySpan {
  isFolder?: boolean;
}

/** UTF-16 and UTF-8 order two strings alike, unless both strings have a code unit in this range. */
const HIGH = /[\ud800-\uffff]/;

/** The order of UTF-8 bytes, which stores and `COLLATE "C"` use. JavaScript's `<` misplaces emoji. */
export function compareKeys(a: string, b: string): number {
  if (a === b) return 0;
  if (!HIGH.test(a) || !HIGH.test(b)) return a < b ? -1 : 1;
  const at = commonLength(a, b);
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1);
}

/** In UTF-16 code units. */
export function commonLength(a: string, b: string): number {
  let at = 0;
  while (at < a.length && a.charCodeAt(at) === b.charCodeAt(at)) at++;
  return at;
}

/** The deepest folder that holds both keys: with its slash, or empty for the root. */
export function commonFolder(a: string, b: string): string {
  const shared = a.slice(0, commonLength(a, b));
  return shared.slice(0, shared.lastIndexOf('/') + 1);
}

/** A key's folders that are longer than a prefix of it, outermost first. */
export function foldersOf(key: string, prefix = ''): string[] {
  const folders: string[] = [];
  for (let slash = key.indexOf('/', prefix.length); slash >= 0; slash = key.indexOf('/', slash + 1))
    folders.push(key.slice(0, slash + 1));
  return folders;
}

/** Escapes all but the unreserved characters of RFC 3986. */
export function percentEncode(text: string): string {
  return encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);
}

export function formEncode(key: string): string {
  return percentEncode(key).replaceAll('%20', '+');
}

/** Undefined when the escapes are broken or do not spell UTF-8. */
export function formDecode(text: string): string | undefined {
  if (!text.includes('%') && !text.includes('+')) return text;
  try {
    return decodeURIComponent(text.replaceAll('+', ' '));
  } catch {
    return undefined;
  }
}

export const MAX_KEY_BYTES = 1024;

/** An upper bound for all keys with this prefix. It appends the highest character 256 times, a key's maximum length. */
export const endOfPrefix = (prefix: string) => prefix + '\u{10FFFF}'.repeat(MAX_KEY_BYTES / 4);

/** Whether Postgres can hold the text unchanged. */
export function isStorable(text: string): boolean {
  return !/[\0\p{Surrogate}]/u.test(text);
}

export const canBeKey = (text: string) => isStorable(text) && Buffer.byteLength(text) <= MAX_KEY_BYTES;

/** A drill's canaries live in a folder of this name. The ledger's SQL knows the name too. */
export const CANARY_FOLDER = '.bucket-reconciler-drill/';

export function isCanary(key: string): boolean {
  return key.includes(CANARY_FOLDER);
}

/** The ways in which an event may encode a key, where they differ from the key. */
export function encodingsOf(key: string): string[] {
  const encoded = formEncode(key).replaceAll('%2F', '/');
  return [...new Set([encoded, encoded.replaceAll('+', '%20')])].filter((spelling) => spelling !== key);
}
