import { UsageError } from '../support/errors.js';

// Reads where a key holds its time from the setting `prefix`: `AWSLogs/*/*/{yyyy}/{MM}/{dd}/`, or `tenants/*/{ulid}`.

const DATE_PARTS = ['{yyyy}', '{MM}', '{dd}', '{HH}'];
const TIME_FIELD = /\{(yyyy|MM|dd|HH|ulid|uuid7|unixms|unix)\}/;
const ID_FIELD = /\{(ulid|uuid7|unixms|unix)\}/;
/** What a user may have meant as the field of an id. */
const LIKE_ID_FIELD = /\{(ulid|uuid[-_]?v?7|unix[-_]?(ms)?)\}/gi;

export type IdField = 'ulid' | 'uuid7' | 'unixms' | 'unix';

export interface Layout {
  /** The setting `prefix`. */
  template: string;
  /** The folders before the time, up to the last one that has a `*`. Each ends with its slash. Empty if none has one. */
  folders: string[];
  /** What follows those folders, up to the id. It is literal text, and may have the fields of a date. */
  dates: string;
  id: IdField | undefined;
}

/** The part of a prefix that filters: all that stands before its first time field. */
export const beforeTime = (template: string) => template.split(TIME_FIELD, 1)[0] ?? '';

/** Undefined if the prefix has no time, or if a `*` stands in the same folder name before it, which no listing can skip. */
export function parseLayout(template: string): Layout | undefined {
  const before = beforeTime(template);
  const foldersEnd = before.includes('*') ? before.indexOf('/', before.lastIndexOf('*')) + 1 : 0;
  if (before === template || (before.includes('*') && foldersEnd === 0)) return undefined;
  // What follows a later `*`, or an id, cannot narrow a listing.
  const [rest = ''] = template.slice(foldersEnd).split('*');
  const id = ID_FIELD.exec(rest);
  return {
    template,
    folders: template.slice(0, foldersEnd).match(/[^/]*\//g) ?? [],
    dates: rest.slice(0, id?.index),
    id: id?.[1] as IdField | undefined,
  };
}

/** Other text in braces stays literal, since keys may hold braces. */
export function splitPrefix(template: string): { prefix: string; layout?: Layout } {
  const parts: string[] = template.match(/\{(y+|m+|d+|h+)\}/gi) ?? [];
  const used = new Set(parts);
  if (!DATE_PARTS.slice(0, used.size).every((part) => used.has(part)) || used.size > DATE_PARTS.length) {
    throw new UsageError(
      `prefix ${template} has ${parts.join(', ')}: use {yyyy}, then optionally {MM}, {dd} and {HH}, leaving none out`,
    );
  }
  const misspelt = template.match(LIKE_ID_FIELD)?.find((field) => !ID_FIELD.test(field));
  if (misspelt) throw new UsageError(`prefix ${template} has ${misspelt}: use {ulid}, {uuid7}, {unix} or {unixms}`);
  const layout = parseLayout(template);
  return { prefix: beforeTime(template), ...(layout && { layout }) };
}
