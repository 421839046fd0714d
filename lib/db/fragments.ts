import { type RawBuilder, sql } from 'kysely';
import { globsOf, type KeyFilter } from '../model/filter.js';
import type { GapState } from '../model/gap-states.js';
import { endOfPrefix, type KeySpan } from '../model/keys.js';
import type { Write } from '../model/types.js';
import { ANY_CHARACTER, type Glob } from '../support/glob.js';
import type { Problem } from '../support/problem.js';
import { describeProblem } from '../support/problem-text.js';

// The code keeps times and durations as milliseconds; the database as timestamptz and interval.
//
// Our tables can grow a thousandfold before Postgres has statistics on them, so many queries steer the planner.
// `OFFSET 0` keeps a subquery from being merged into a join that reads a whole table: it stays one look-up for each row.
// `(condition) IS TRUE` hides a condition from the indexes, so that a partial index is not scanned in place of that look-up.

export function timestamp(ms: number | null | undefined): RawBuilder<Date> {
  return sql`reconciler.from_millis(${ms ?? null}::bigint)`;
}

export function interval(ms: number | null | undefined): RawBuilder<unknown> {
  return sql`(${ms ?? null}::float8 * interval '1 millisecond')`;
}

/** A timestamp or interval column, or SQL text that gives one, in milliseconds. */
export function millis<Value extends number | null = number>(expression: string): RawBuilder<Value> {
  return sql`round(date_part('epoch', ${sql.raw(expression)}) * 1000)`;
}

/** Postgres refuses a NUL or half of a surrogate pair in JSON, and a server's reply may hold either. */
const storable = (_name: string, value: unknown) =>
  typeof value === 'string' ? Buffer.from(value).toString().replaceAll('\0', '') : value;

/** A problem as it is stored: with its words in `text`, which the views show. */
export function problemJson(problem: Problem | undefined): string | null {
  return problem ? JSON.stringify({ ...problem, text: describeProblem(problem) }, storable) : null;
}

export const NOW = sql<Date>`now()`;
export const COUNT = sql<number>`count(*)`.as('count');

/** Uses one parameter however many ids there are, and is valid for an empty list. */
export function isAnyOf(column: string, ids: readonly number[]): RawBuilder<boolean> {
  return sql`(${sql.ref(column)} = ANY (${ids}::bigint[]))`;
}

/** The states are written as literals, so that the planner can match a partial index. */
export function stateIn(column: string, states: readonly GapState[]): RawBuilder<boolean> {
  return sql`${sql.ref(column)} IN (${sql.join(states.map((state) => sql.lit(state)))})`;
}

/** Rows of `w (key, version_id, kind, etag, written_at, was_current, place)`; `place` counts from 1. */
export function writeRows(writes: readonly Write[]): RawBuilder<unknown> {
  const column = (name: keyof Write) => writes.map((write) => write[name]);
  return sql`(
    SELECT key COLLATE "C", version_id COLLATE "C", kind, etag COLLATE "C",
      reconciler.from_millis(written) AS written_at, was_current, place
    FROM unnest(${column('key')}::text[], ${column('versionId')}::text[], ${column('kind')}::text[],
      ${column('etag')}::text[], ${column('writtenAt')}::bigint[], ${column('current')}::boolean[])
      WITH ORDINALITY AS given (key, version_id, kind, etag, written, was_current, place)
  ) w`;
}

/** The gap `g` is of the write `w`. */
export function gapOfWrite(pipelineId: number): RawBuilder<boolean> {
  return sql`(g.pipeline_id, g.key, g.version_id, g.kind, g.etag, g.written_at)
    = (${pipelineId}, w.key, w.version_id, w.kind, w.etag, w.written_at)`;
}

/** The ids of the writes' gaps that meet a condition on `g`, as an array. It locks them, and skips those that a consumer has locked. */
export function lockableGapsOf(pipelineId: number, writes: readonly Write[], condition: RawBuilder<unknown>) {
  return sql`ARRAY(
    SELECT known.id FROM ${writeRows(writes)} CROSS JOIN LATERAL (
      SELECT g.id FROM reconciler.gap g WHERE ${gapOfWrite(pipelineId)} AND (${condition}) IS TRUE FOR UPDATE SKIP LOCKED
    ) known
  )`;
}

/** The prefix is literal text, not a pattern. It is matched as a range so that an index can be used. */
export function hasPrefix(column: string, prefix: string): RawBuilder<boolean> {
  return sql`${sql.ref(column)} BETWEEN ${prefix} AND ${endOfPrefix(prefix)}`;
}

export function keyInSpan({ prefix, after = '', until }: KeySpan): RawBuilder<boolean> {
  return sql`${hasPrefix('key', prefix)} AND key > ${after} AND ${until === undefined ? sql`true` : sql`key <= ${until}`}`;
}

const toLike = (glob: Glob) =>
  glob.map((part) => part.replace(/[\\%_]/g, '\\$&').replaceAll(ANY_CHARACTER, '_')).join('%');

export function keyMatchesAny(globs: readonly Glob[]): RawBuilder<boolean> {
  const patterns = globs.map(toLike);
  return patterns.includes('%') ? sql`true` : sql`key LIKE ANY (${patterns}::text[])`;
}

export function keyMatchesFilter(filter: KeyFilter): RawBuilder<boolean> {
  const { prefix, suffixes, excluded } = globsOf(filter);
  return sql`${keyMatchesAny([prefix])} AND ${keyMatchesAny(suffixes)} AND NOT ${keyMatchesAny(excluded)}`;
}

/** A filter, as the tables that hold one spell it. */
export function filterColumns({ prefix, suffix, excludePrefixes = [] }: KeyFilter) {
  return { prefix, suffix, exclude_prefixes: [...new Set(excludePrefixes)].sort() };
}
