/** A pattern, as the literal parts between its wildcards. A pattern of one part matches only that text. */
export type Glob = readonly string[];

/** Matches any one character in a part of a glob. No key contains NUL. */
export const ANY_CHARACTER = '\0';

export const parseGlob = (pattern: string): Glob => pattern.split('*');

function standsAt(part: string, text: string, at: number): boolean {
  if (!part.includes(ANY_CHARACTER)) return text.startsWith(part, at);
  if (at + part.length > text.length) return false;
  return part.split('').every((unit, index) => unit === ANY_CHARACTER || unit === text[at + index]);
}

/** Each part is matched at its earliest position, so no pattern needs backtracking. */
export function matchesGlob(text: string, glob: Glob): boolean {
  const first = glob[0] ?? '';
  if (!standsAt(first, text, 0)) return false;
  if (glob.length === 1) return text.length === first.length;
  const last = glob.at(-1) ?? '';
  const end = text.length - last.length;
  let at = first.length;
  for (let index = 1; index < glob.length - 1; index++) {
    const part = glob[index] ?? '';
    while (at <= end && !standsAt(part, text, at)) at++;
    at += part.length;
  }
  return at <= end && standsAt(last, text, end);
}

/** What every matching text starts with. */
export const headOf = (glob: Glob) => glob[0]?.split(ANY_CHARACTER)[0] ?? '';

/** What every matching text ends with. */
const tailOf = (glob: Glob) => glob.at(-1)?.split(ANY_CHARACTER).at(-1) ?? '';

/** False only when no text can match both. */
export function mayOverlap(a: Glob, b: Glob): boolean {
  const headsAgree = headOf(a).startsWith(headOf(b)) || headOf(b).startsWith(headOf(a));
  return headsAgree && (tailOf(a).endsWith(tailOf(b)) || tailOf(b).endsWith(tailOf(a)));
}

/** True only when `outer` matches every text that `inner` does. */
export function contains(outer: Glob, inner: Glob): boolean {
  // No literal part contains this character, so only a wildcard of `outer` can match a wildcard of `inner`.
  const wildcard = '\uffff';
  return matchesGlob(inner.join(wildcard), outer);
}
