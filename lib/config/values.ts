import { isIP } from 'node:net';
import * as z from 'zod';
import { parseDuration } from '../support/duration.js';

// Every source gives text (the file is read without YAML's type guessing), so each value has one spelling everywhere.

export const text = z.string({ error: 'expected text' });

function parsed<T>(expected: string, parse: (value: string) => T | undefined) {
  return z.string({ error: `expected ${expected}` }).transform((value, context) => {
    const result = parse(value.trim());
    if (result === undefined) context.addIssue(`expected ${expected}`);
    return result as T;
  });
}

const TEN_YEARS = 3650 * 86_400_000;

function durationFrom(leastMs: number, expected: string) {
  return parsed(expected, (value) => {
    const ms = parseDuration(value);
    return ms !== undefined && ms >= leastMs && ms <= TEN_YEARS ? ms : undefined;
  });
}

/** In milliseconds. */
export const duration = durationFrom(0, 'a duration with a unit, such as 90s, 15m or 24h');
export const positiveDuration = durationFrom(1, 'a duration above zero with a unit, such as 90s, 15m or 24h');

export function integer(least: number, most = 2_000_000_000) {
  return parsed(`a whole number from ${least} to ${most}`, (value) =>
    /^\d+$/.test(value) && Number(value) >= least && Number(value) <= most ? Number(value) : undefined,
  );
}

export const rate = parsed('a number above zero', (value) =>
  /^\d+(\.\d+)?$/.test(value) && Number(value) > 0 ? Number(value) : undefined,
);

export const flag = z.stringbool({ error: 'expected true or false' });

export function choice<const T extends string>(...choices: T[]) {
  return parsed(`one of ${choices.join(', ')}`, (value) => choices.find((known) => known === value.toLowerCase()));
}

/** A YAML list, or comma-separated text. */
export function listOf<T>(item: z.ZodType<T, string>) {
  const split = (value: unknown) => (typeof value === 'string' ? value.split(/[,\r\n]+/) : value);
  return z.preprocess(
    (value) => {
      const items = split(value);
      return Array.isArray(items) ? items.map((each) => (each?.trim ? each.trim() : each)).filter(Boolean) : items;
    },
    z.array(item, { error: 'expected a list' }).min(1, 'expected at least one value'),
  );
}

/** What shells and env files leave in a filter by mistake. Each would match no key, in silence. */
const FILTER_MISTAKES: [RegExp, string][] = [
  [/\r/, 'it holds a carriage return: save the file that sets it with Unix line ends'],
  [/\p{Cc}/u, 'it holds a control character: take that out, or write * in its place'],
  [/^["'“‘].*["'”’]$/, 'it has quotes, which "docker run --env-file" keeps: leave them out, or write * in their place'],
  [/^s3:\/\//i, 'it is a URL: give only the part of the key, without s3:// and the bucket'],
];

function refuseSlips(value: string, context: z.RefinementCtx): void {
  const slip = FILTER_MISTAKES.find(([sign]) => sign.test(value));
  if (slip) context.addIssue(slip[1]);
}

export const keyPrefix = text.superRefine(refuseSlips);

/** Quotes may also stand around the whole list. */
export const keyPrefixes = listOf(keyPrefix).superRefine((all, context) => {
  if (all.length > 1) refuseSlips(all.join(','), context);
});

/** A YAML list, or comma-separated text. The value is kept as comma-separated text. */
export const keySuffixes = z.preprocess(
  (value) => (Array.isArray(value) && value.every((each) => typeof each === 'string') ? value.join(',') : value),
  keyPrefix
    .refine(
      (value) => !/^\[.*\]$|\{.*,.*\}|\.\w+[ ;|]+\*?\.\w/.test(value),
      'write a list with commas alone, as in .pdf,.jpg',
    )
    .transform((value) => [...new Set(value.split(/ *, *| +$/).filter(Boolean))].join(',')),
);

/**
 * An unencoded `/`, `?` or `#` in a password ends the authority early: `app:42/secret@db` reads as the host `app`, a port
 * and a path, which errors print. The sign of it is a colon in the authority, and an `@` in the rest of the URL.
 */
function mayHidePassword(authority: string, rest: string): boolean {
  const host = authority.replace(/^.*@|:\d*$|[[\]]/g, '');
  // No user is named `localhost` or like an IP address, so this really is the host.
  if (host === 'localhost' || isIP(host)) return false;
  return authority.includes(':') && rest.includes('@');
}

const ENCODED =
  'with special characters percent-encoded (/ ? # in a password as %2F %3F %23, and @ after the host as %40)';

export const httpUrl = parsed(`a URL that starts with http:// or https://, ${ENCODED}`, (value) => {
  // For HTTP, the URL parser takes a backslash for a slash, and skips any more slashes after the scheme.
  const [, authority, rest = ''] = /^https?:\/\/[/\\]*([^/\\?#]*)(.*)/is.exec(value) ?? [];
  return authority && URL.canParse(value) && !mayHidePassword(authority, rest) ? value : undefined;
});

export function brokerUrl(...schemes: string[]) {
  const starts = schemes.map((scheme) => `${scheme}://`);
  return parsed(`one URL that starts with ${starts.join(' or ')}, with special characters percent-encoded`, (value) => {
    if (!starts.some((start) => value.startsWith(start)) || !URL.canParse(value)) return undefined;
    try {
      decodeURIComponent(value);
    } catch {
      return undefined;
    }
    // An unencoded `/`, `?` or `#` in a password would pass the rest of it off as an address, which is printed.
    const { hostname, pathname, search, hash } = new URL(value);
    return hostname && !`${pathname}${search}${hash}`.includes('@') ? value : undefined;
  });
}

/** The parameters whose values may hold an `@`, as in `?user=app@server`. */
const POSTGRES_TEXTS = /[?&](user|password|host|options|(fallback_)?application_name|ssl\w+)=[^&#]*/g;

export const postgresUrl = parsed(`a URL such as postgres://user:password@host:5432/database, ${ENCODED}`, (value) => {
  const [, authority, rest = ''] = /^postgres(?:ql)?:\/\/([^/?#]*)(.*)/s.exec(value) ?? [];
  // A Unix socket URL has a user and no host, which the URL parser alone would refuse.
  if (authority === undefined || !URL.canParse(value.replace('@/', '@socket/'))) return undefined;
  return mayHidePassword(authority, rest.replace(POSTGRES_TEXTS, '')) ? undefined : value;
});

export function matching(pattern: RegExp, expected: string) {
  return parsed(expected, (value) => (pattern.test(value) ? value : undefined));
}

export const timeZone = parsed('a time zone such as UTC or Europe/Moscow', (value) => {
  try {
    return value === 'UTC' ? value : new Intl.DateTimeFormat('en', { timeZone: value }).resolvedOptions().timeZone;
  } catch {
    return undefined;
  }
});
