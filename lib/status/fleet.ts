import { count, someNames } from '../support/text.js';

// Telling of many pipelines at a glance: a cause is told once, for all that have it.

/** Up to this many pipelines are each shown in full. */
const FEW = 5;

export const isFleet = (pipelines: readonly unknown[]) => pipelines.length > FEW;

/** The heading of a group, out of `all` pipelines. */
export function nameGroup(names: readonly string[], all: number): string {
  if (names.length === 1) return someNames(names);
  return names.length === all ? `all ${all} pipelines` : `${count(names.length, 'pipeline')} (${someNames(names)})`;
}

export interface Concern {
  pipeline: string;
  bucket?: string | undefined;
  text: string;
}

export interface Group<C extends Concern> {
  pipelines: string[];
  /** Those of the first pipeline, which stands for the others. */
  concerns: C[];
}

/** What differs between pipelines that have one cause. Other numbers, such as a port or an HTTP status, tell causes apart. */
const PARTICULARS = new RegExp(
  [
    String.raw`\d{4}-\d\d-\d\d[ T][\d:.]+`,
    String.raw`\b(?:\d[\d.]*(?:ms|[smhd])\b ?)+`,
    String.raw`\b\d[\d,]* (?:open )?(?:gap|event|re-emit|object|message|range)s?\b`,
    String.raw`\brun,? \d+\b(?!\.\d)`,
    'such as ".*"',
  ].join('|'),
  'g',
);

function causeOf({ pipeline, bucket = pipeline, text }: Concern): string {
  // The longer first, since one may hold the other.
  const names = [pipeline, bucket].sort((a, b) => b.length - a.length).map((name) => name.replace(/\W/g, '\\$&'));
  return text
    .replace(new RegExp(`(?<![A-Za-z\\d])(?:${names.join('|')})(?![A-Za-z\\d])`, 'g'), '*')
    .replace(PARTICULARS, '#');
}

/** Causes that the same pipelines have form one group. Groups keep the order of `concerns`, so give the worst first. */
export function groupByCause<C extends Concern>(concerns: readonly C[]): Group<C>[] {
  const causes = new Map<string, { first: C; pipelines: Set<string> }>();
  for (const concern of concerns) {
    const cause = causeOf(concern);
    const known = causes.get(cause) ?? { first: concern, pipelines: new Set<string>() };
    causes.set(cause, known);
    known.pipelines.add(concern.pipeline);
  }
  const groups = new Map<string, Group<C>>();
  for (const { first, pipelines } of causes.values()) {
    const members = [...pipelines].join(' ');
    const group = groups.get(members) ?? { pipelines: [...pipelines], concerns: [] };
    groups.set(members, group);
    group.concerns.push(first);
  }
  return [...groups.values()];
}
