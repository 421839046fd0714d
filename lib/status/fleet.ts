import { count, someNames } from '../support/text.js';

// With many pipelines, each cause is shown once, for all pipelines that have it.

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
  /** Concerns with the same cause have the same id. */
  causeId: string;
}

export interface Group<C extends Concern> {
  pipelines: string[];
  /** For each cause, the concern of the first pipeline that has it. It is shown as an example for the others. */
  concerns: C[];
}

/**
 * Groups the causes that affect exactly the same pipelines. Groups keep the order of `concerns`, so pass the worst
 * first.
 */
export function groupByCause<C extends Concern>(concerns: readonly C[]): Group<C>[] {
  const causes = new Map<string, { first: C; pipelines: Set<string> }>();
  for (const concern of concerns) {
    const known = causes.get(concern.causeId) ?? { first: concern, pipelines: new Set<string>() };
    causes.set(concern.causeId, known);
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
