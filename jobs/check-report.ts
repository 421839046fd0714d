import type { Pipeline } from '../lib/config/pipeline.js';
import { describeKeys } from '../lib/model/filter.js';
import { compareKeys } from '../lib/model/keys.js';
import { groupBy } from '../lib/support/collections.js';
import { formatDuration } from '../lib/support/duration.js';
import type { Failure } from '../lib/support/errors.js';
import { count, csvLine, formatTime, grouped, type Step, someNames, stepOf } from '../lib/support/text.js';
import { type Burst, Clusters } from '../lib/tasks/check/clusters.js';
import type { OrphanCounts } from '../lib/tasks/check/orphans.js';
import type { CheckFinding, Span, Subject } from '../lib/tasks/check/subject.js';
import type { ObjectCheck } from '../lib/tasks/check/unprocessed.js';
import { type CommonOptions, stepLines, stepsAsJson } from './cli/context.js';
import type { SpanOptions } from './cli/filters.js';
import { jsonArray, paragraphs, printError, printLines, printNote, streamLines } from './cli/output.js';
import { clearProgress } from './cli/progress.js';

export interface Options extends CommonOptions, SpanOptions {
  query?: string;
  rows?: string;
  keyColumn?: string;
  keysEncoded?: boolean;
  orphans?: boolean;
  prefix?: string;
  csv?: boolean;
}

const KEYS_SHOWN = 5;
/** If this many missing objects are older than every object with a row, the application probably deletes old rows. */
const LEAST_CLEANED_UP = 20;

/** The result of one bucket's check, ready to print. */
interface Summary {
  pipeline: Pipeline;
  found: number;
  headline: string;
  facts: [string, string][];
  counts: object;
  warnings: string[];
  next: Step[];
}

interface CheckRequest {
  options: Options;
  subject: Subject;
  span: Span;
}

const iso = (time: number) => new Date(time).toISOString();
const flag = (name: string, value: string | undefined) => (value === undefined ? [] : [name, value]);
const sentences = (all: (string | false)[]) => all.filter((each) => each !== false);

/** The command that repeats this check with CSV output. */
function listStep({ options, subject, span }: CheckRequest, purpose: string): Step {
  const { rows, keyColumn, keysEncoded, orphans, prefix } = options;
  const times = Object.entries(span).flatMap(([name, time]) => (time === undefined ? [] : [`--${name}`, iso(time)]));
  const source = [
    ...flag('--rows', rows),
    ...flag('--key-column', keyColumn),
    ...(keysEncoded ? ['--keys-encoded'] : []),
  ];
  return stepOf(
    subject.pipeline.name,
    purpose,
    `check${orphans ? ' --orphans' : ''} --csv`,
    ...source,
    ...flag('--prefix', prefix),
    ...times,
  );
}

function stepsToSend(request: CheckRequest, { oldest, counts }: ObjectCheck, mayBeCleanedUp: boolean): Step[] {
  const { options, subject, span } = request;
  const { name } = subject.pipeline;
  const migrate = stepOf(name, 'once, to make the ledger that sending needs', 'migrate');
  if (options.rows !== undefined)
    return [
      listStep(request, 'list them all, and save that as findings.csv'),
      migrate,
      stepOf(name, 'send their events again', 'backfill --keys-from findings.csv'),
    ];
  const scope = [...(span.to === undefined ? [] : ['--to', iso(span.to)]), ...flag('--prefix', options.prefix)];
  const send = (purpose: string, from: number) => stepOf(name, purpose, 'backfill --from', iso(from), ...scope);
  const first = [listStep(request, 'list them all'), migrate];
  if (!mayBeCleanedUp) return [...first, send('send their events again', oldest.finding)];
  const hasNewer = counts.beforeFirstRow < counts.missing + counts.changed;
  return [
    ...first,
    ...(hasNewer ? [send('send the events of those since the first row', oldest.matched)] : []),
    send('only if no rows were cleaned up: send them all', oldest.finding),
  ];
}

function headlineOf(found: number, checked: number): string {
  if (found > 0)
    return `${grouped(found)} of ${count(checked, 'object')} ${found === 1 ? 'was' : 'were'} never processed`;
  if (checked > 1) return `all ${count(checked, 'object')} have their row`;
  return checked === 1 ? 'the one object has its row' : 'there is no object to check';
}

function summariseObjects(request: CheckRequest, check: ObjectCheck): Omit<Summary, 'pipeline'> {
  const { counts, oldest, to, hasRule } = check;
  const { missing, changed, processed, unproven, young, unannounced, ambiguous, outdated, beforeFirstRow } = counts;
  const { subject, span } = request;
  const found = missing + changed;
  const checked = found + processed + unproven;
  const mayBeCleanedUp = beforeFirstRow > 0 && (beforeFirstRow === missing || beforeFirstRow >= LEAST_CLEANED_UP);
  const skipped = sentences([
    young > 0 && `${grouped(young)} younger than the grace of ${formatDuration(subject.pipeline.grace)}`,
    unannounced > 0 && `${grouped(unannounced)} that the bucket's rule does not announce`,
    outdated > 0 && `${count(outdated, 'earlier version')} that no row can tell of`,
  ]);
  const facts: Summary['facts'] = [
    ['written', `${span.from === undefined ? 'before' : `${formatTime(span.from)} up to`} ${formatTime(to)} UTC`],
    ['checked', count(checked, 'object') + (skipped.length > 0 ? `; left out: ${skipped.join(', ')}` : '')],
    ['missing', `${grouped(missing)} with no row`],
  ];
  if (changed > 0) facts.push(['changed', `${grouped(changed)} overwritten since the row was written`]);
  return {
    found,
    headline: headlineOf(found, checked),
    facts,
    counts: { ...counts, checked, window: { from: span.from === undefined ? null : iso(span.from), to: iso(to) } },
    warnings: sentences([
      mayBeCleanedUp &&
        `${grouped(beforeFirstRow)} of the missing objects ${beforeFirstRow === 1 ? 'is' : 'are'} older than every object that has a row, the first of which is from ` +
          `${formatTime(oldest.matched)} UTC. If the application cleans up old rows, they may have been processed.`,
      unproven > 0 &&
        `Overwrites cannot be judged for ${count(unproven, 'object')}: a row without an etag or a version_id may be of an earlier write.`,
      ambiguous > 0 &&
        `Only some of the bucket's targets get the events of ${count(ambiguous, 'object')}. Name the application's in minioTarget.`,
      counts.afterExport > 0 &&
        `${count(counts.afterExport, 'finding')} ${counts.afterExport === 1 ? 'is' : 'are'} younger than the export. Give its time to --to, or export again.`,
      counts.listed === 0 &&
        subject.prefix !== '' &&
        `Nothing is stored under ${JSON.stringify(subject.prefix)}. Check the prefix.`,
      !hasRule && 'The bucket has no notification rule for this pipeline, so no event was sent for its objects.',
    ]),
    next: found === 0 ? [] : stepsToSend(request, check, mayBeCleanedUp),
  };
}

function summariseOrphans(request: CheckRequest, counts: OrphanCounts): Omit<Summary, 'pipeline'> {
  const { listed, rows, orphans, young, misspelt, unknown } = counts;
  return {
    found: orphans,
    headline: `${grouped(orphans)} of ${count(rows, 'row')} ${orphans === 1 ? 'has' : 'have'} no object`,
    facts: [['listed', count(listed, 'write')]],
    counts,
    warnings: sentences([
      young > 0 && `Left out: ${count(young, 'row')} younger than the grace.`,
      misspelt > 0 &&
        `Left out: ${count(misspelt, 'row')} whose object exists under another spelling, such as without a leading slash.`,
      unknown > 0 && `Left out: ${count(unknown, 'row')} of whose object the store would not say.`,
    ]),
    next: orphans > 0 ? [listStep(request, 'list them all')] : [],
  };
}

function describeBurst({ from, to, findings }: Burst): string {
  const start = formatTime(from);
  const end = formatTime(to);
  return `${grouped(findings)} ${start === end ? `at ${start}` : `from ${start} to ${end}`} UTC`;
}

const labelled = (label: string, values: string[]) =>
  values.map((value, at): [string, string] => [at === 0 ? label : '', value]);

/** Prints each bucket's summary at the end. With --json or --csv, it also prints every finding as it comes. */
export class CheckReport {
  found = 0;
  readonly #options: Options;
  readonly #summaries = new Map<Pipeline, Summary>();
  readonly #failures = new Map<Pipeline, Failure>();
  readonly #json = jsonArray('{"findings": [');
  #hasHeader = false;

  constructor(options: Options) {
    this.#options = options;
  }

  /** The highest exit code of the buckets that failed, so that an incomplete check cannot look complete. */
  get failureCode(): number | undefined {
    return this.#failures.size > 0
      ? Math.max(...[...this.#failures.values()].map(({ exitCode }) => exitCode))
      : undefined;
  }

  fail(pipeline: Pipeline, error: Failure): void {
    this.#failures.set(pipeline, error);
  }

  hasFailed(pipeline: Pipeline): boolean {
    return this.#failures.has(pipeline);
  }

  open(subject: Subject, span: Span) {
    const { pipeline, prefix } = subject;
    const request = { options: this.#options, subject, span };
    const clusters = new Clusters();
    let first: CheckFinding[] = [];
    return {
      add: (findings: CheckFinding[]) => {
        this.found += findings.length;
        for (const { key, time } of findings) clusters.add(key, time);
        first = [...first, ...findings].sort((a, b) => compareKeys(a.key, b.key)).slice(0, KEYS_SHOWN);
        return this.#print(pipeline, findings);
      },
      close: (result: ObjectCheck | OrphanCounts) => {
        const own = 'orphans' in result ? summariseOrphans(request, result) : summariseObjects(request, result);
        const places = clusters.places();
        const bursts = clusters.bursts();

        const facts: Summary['facts'] = [
          ['keys', describeKeys(pipeline.bucket, pipeline, prefix)],
          ...own.facts,
          ...labelled(
            'where',
            places.map(
              ({ folder, findings }) =>
                `${grouped(findings)} ${folder ? `under ${folder}` : 'at the top of the bucket'}`,
            ),
          ),
          ...labelled('when', bursts.map(describeBurst)),
          ...labelled(
            'such as',
            first.map(
              ({ finding, key, versionId }) => `${finding}  ${key}${versionId ? `  (version ${versionId})` : ''}`,
            ),
          ),
        ];
        const counts = {
          ...own.counts,
          places,
          bursts: bursts.map((each) => ({ ...each, from: iso(each.from), to: iso(each.to) })),
        };
        this.#summaries.set(pipeline, { ...own, pipeline, facts, counts });
      },
    };
  }

  async end(pipelines: readonly Pipeline[]): Promise<void> {
    const options = this.#options;
    const summaries = pipelines.flatMap((pipeline) => this.#summaries.get(pipeline) ?? []);
    clearProgress();
    if (options.json)
      await this.#json.end(`], "pipelines": ${JSON.stringify(pipelines.map((each) => this.#asJson(each)))}}`);
    else if (!options.csv) printLines(this.#describe(summaries));
    else if (summaries.length > 0) {
      await this.#printCsv([]);
      for (const { pipeline, headline, warnings } of summaries)
        for (const line of [`${pipeline.name}: ${headline}`, ...warnings.map((each) => `Warning: ${each}`)])
          printNote(line);
    }
    for (const [message, failures] of groupBy(this.#failures, ([, error]) => error.message)) {
      const names = failures.map(([{ name }]) => name);
      printError(pipelines.length > 1 ? `${someNames(names)}: ${message}` : message);
    }
  }

  #asJson(pipeline: Pipeline) {
    const { counts, warnings = [], next = [] } = this.#summaries.get(pipeline) ?? {};
    const error = this.#failures.get(pipeline)?.message ?? null;
    return {
      pipeline: pipeline.name,
      bucket: pipeline.bucket,
      ...counts,
      warnings,
      next: stepsAsJson(this.#options, next),
      error,
    };
  }

  /** With several buckets, those without findings or warnings share one line. */
  #describe(summaries: Summary[]): string[] {
    const isQuiet = ({ found, warnings }: Summary) => summaries.length > 1 && found + warnings.length === 0;
    const quiet = summaries.filter(isQuiet).map(({ pipeline }) => pipeline.name);
    const blocks = summaries
      .filter((summary) => !isQuiet(summary))
      .flatMap(({ pipeline, headline, facts, warnings, next }) => [
        [`${pipeline.name}: ${headline}`, ...facts.map(([label, value]) => `  ${label.padEnd(9)}${value}`)],
        warnings.map((warning) => `Warning: ${warning}`),
        stepLines(this.#options, next),
      ]);
    return paragraphs([
      ...blocks,
      quiet.length > 0 ? [`Nothing was found in ${count(quiet.length, 'pipeline')}: ${someNames(quiet)}`] : [],
    ]);
  }

  async #print({ name, bucket }: Pipeline, findings: CheckFinding[]): Promise<void> {
    const { json, csv } = this.#options;
    if (findings.length === 0 || !(json || csv)) return;
    clearProgress();
    const rows = findings.map(({ finding, key, versionId, etag, size, time }) => ({
      finding,
      key,
      bucket,
      versionId: versionId || null,
      etag,
      size,
      time: time === null ? null : new Date(time),
    }));
    await (json ? this.#json.add(rows.map((row) => ({ ...row, pipeline: name }))) : this.#printCsv(rows));
  }

  #printCsv(rows: object[]): Promise<void> {
    const header = this.#hasHeader
      ? []
      : [`finding,key,bucket,version_id,etag,size,${this.#options.orphans ? 'time' : 'written_at'}`];
    this.#hasHeader = true;
    return streamLines([...header, ...rows.map((row) => csvLine(Object.values(row)))]);
  }
}
