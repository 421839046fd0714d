import pLimit from 'p-limit';
import { pipelineNamed } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import { ApplicationTable, TableFailure } from '../lib/db/application-table.js';
import { type Database, withDatabase } from '../lib/db/database.js';
import { findPipeline } from '../lib/db/pipelines.js';
import type { PipelineHealth } from '../lib/db/reports/health.js';
import { keyOf, readingsOf, readKeyList } from '../lib/engine/key-list.js';
import {
  type Explainer,
  type Explanation,
  explainerOf,
  leadingExplanations,
  withPasteableSteps,
} from '../lib/explain/explain.js';
import { locateKey, matchingPipelines } from '../lib/explain/key-spelling.js';
import { VERDICT_LABELS } from '../lib/explain/verdict.js';
import { registeredPipelines } from '../lib/pipelines/visible.js';
import { openStore } from '../lib/store/open-store.js';
import type { Store } from '../lib/store/store.js';
import { isObjectsFault, StoreError } from '../lib/store/store-error.js';
import { UsageError } from '../lib/support/errors.js';
import { count, formatTime, grouped, someNames } from '../lib/support/text.js';
import { type CommonOptions, configOf, stepLines, stepsAsJson } from './cli/context.js';
import { jsonArray, paragraphs, printError, printLines, printNote, printResult, streamLines } from './cli/output.js';

type Options = CommonOptions & { keysFrom?: string; keyColumn?: string; keysEncoded?: boolean };
type Readings = Parameters<Explainer>[0];

interface Question {
  readings: Readings;
  pipelines: PipelineHealth[];
}

const CONCURRENCY = 8;
const BATCH = 200;
const MOST_STORE_ERRORS = 3;

async function questionsOf(texts: string[], options: Options, all: PipelineHealth[]): Promise<Question[]> {
  const { keysFrom, keyColumn: column, keysEncoded: encoded } = options;
  if (keysFrom === undefined) {
    return [...new Set(texts)].map((text) => {
      const { pipelines } = locateKey(text, all);
      const key = keyOf(
        { text, place: JSON.stringify(text.slice(0, 100)) },
        (pipelines[0] as PipelineHealth).bucket,
        encoded,
      );
      return { readings: [key], pipelines };
    });
  }
  const [bucket = '', ...others] = new Set(all.map((health) => health.bucket));
  if (others.length > 0) {
    const names = someNames(all.map(({ pipeline }) => pipeline));
    throw new UsageError(`a key list is of one bucket: choose one of ${names} with --pipeline`);
  }
  const { keys, form } = await readKeyList(keysFrom, bucket, { column, encoded });
  printNote(`${count(keys.length, 'key')}, read as ${form}`);
  // Try the same spellings as `backfill` does, so that both commands resolve a list to the same objects.
  return keys.map((key) => ({ readings: [key, ...readingsOf(key).filter((other) => other !== key)], pipelines: all }));
}

/** Opens one pipeline for explaining keys. If the store fails, each key is still explained from the database alone. */
async function openPipeline(db: Database, config: Config, health: PipelineHealth) {
  const configured = pipelineNamed(config.pipelines, health.pipeline);
  const explainKey = await explainerOf(
    db,
    health,
    configured?.table && new ApplicationTable(configured, configured.table),
  );
  let store: Store | undefined;
  let errors = 0;
  let isDown = false;
  function noteFailure(error: unknown): undefined {
    if (!(error instanceof StoreError || error instanceof TableFailure)) throw error;
    if (!isDown && errors++ < MOST_STORE_ERRORS) printError(error.message);
    isDown ||= !isObjectsFault(error);
    process.exitCode = 1;
  }
  if (configured?.endpoint)
    store = await openStore(configured, (await findPipeline(db, configured))?.storeType).catch(noteFailure);
  return {
    explain: async (readings: Readings) =>
      (!isDown && (await explainKey(readings, store).catch(noteFailure))) || explainKey(readings),
    close: () => store?.close(),
  };
}

/** Yields the explanations in batches, in the order of the questions. */
async function* answers(db: Database, config: Config, questions: Question[]): AsyncGenerator<Explanation[]> {
  const opened = new Map<PipelineHealth, Awaited<ReturnType<typeof openPipeline>>>();
  const limit = pLimit(CONCURRENCY);
  try {
    for (let start = 0; start < questions.length; start += BATCH) {
      const asks = [];
      for (const { readings, pipelines } of questions.slice(start, start + BATCH)) {
        for (const health of matchingPipelines(readings, pipelines)) {
          const pipeline = opened.get(health) ?? (await openPipeline(db, config, health));
          opened.set(health, pipeline);
          asks.push(async () => withPasteableSteps(await pipeline.explain(readings), config));
        }
      }
      yield await limit.map(asks, (ask) => ask());
    }
  } finally {
    limit.clearQueue();
    for (const pipeline of opened.values()) await pipeline.close();
  }
}

const asJson = (options: Options, each: Explanation) => ({ ...each, next: stepsAsJson(options, each.next) });

function describe(options: Options, explanation: Explanation): string[] {
  const { pipeline, bucket, key, label, because, didYouMean, notes, timeline, next } = explanation;
  const events = timeline.map(({ at, type, text }) => `  ${formatTime(at)}  ${type.padEnd(8)}  ${text}`);
  const suggestion = didYouMean === null ? [] : [`Did you mean ${JSON.stringify(didYouMean)}?`];
  return [
    `${pipeline}: s3://${bucket}/${key}`,
    ...(events.length > 0 ? ['', 'Timeline (UTC)', ...events] : []),
    '',
    `Verdict: ${label}`,
    ...[because, ...suggestion, ...notes].map((sentence) => `  ${sentence}`),
    ...(next.length > 0 ? ['', ...stepLines(options, next)] : []),
  ];
}

async function printOne(options: Options, batches: AsyncIterable<Explanation[]>): Promise<void> {
  for await (const explanations of batches) {
    const { leading, others, rest } = leadingExplanations(explanations);
    printResult(
      options,
      { pipelines: [...leading, ...others].map((each) => asJson(options, each)) },
      paragraphs([...leading.map((each) => describe(options, each)), rest ? [rest] : []]),
    );
  }
}

const widest = (texts: string[]) => Math.max(...texts.map(({ length }) => length));

async function printMany(options: Options, batches: AsyncIterable<Explanation[]>, names: string[]): Promise<void> {
  const labelWidth = widest(Object.values(VERDICT_LABELS));
  const nameWidth = widest(names);
  const lineOf = ({ pipeline, verdict, key, didYouMean }: Explanation) =>
    [
      VERDICT_LABELS[verdict].padEnd(labelWidth),
      ...(names.length > 1 ? [pipeline.padEnd(nameWidth)] : []),
      didYouMean === null ? key : `${key}  (did you mean ${JSON.stringify(didYouMean)}?)`,
    ].join('  ');
  const counts = new Map<Explanation['verdict'], number>();
  const json = jsonArray('{"pipelines": [');
  let total = 0;
  let withoutStore = 0;
  for await (const batch of batches) {
    for (const { verdict } of batch) counts.set(verdict, (counts.get(verdict) ?? 0) + 1);
    total += batch.length;
    withoutStore += batch.filter(({ storeAsked }) => !storeAsked).length;
    await (options.json ? json.add(batch.map((each) => asJson(options, each))) : streamLines(batch.map(lineOf)));
  }
  if (options.json) return json.end(`], "counts": ${JSON.stringify(Object.fromEntries(counts))}}`);
  const tally = [...counts]
    .sort(([, a], [, b]) => b - a)
    .map(([verdict, amount]) => `  ${grouped(amount).padStart(grouped(total).length)}  ${VERDICT_LABELS[verdict]}`);
  printLines(['', `${count(total, names.length > 1 ? 'verdict' : 'key')}:`, ...tally]);
  if (withoutStore > 0)
    printLines([`The store was not asked about ${grouped(withoutStore)} of them, so a recent write may be missing.`]);
}

export default async function explain(texts: string[], options: Options): Promise<void> {
  const isList = options.keysFrom !== undefined;
  const hasKeys = texts.length > 0;
  if (isList === hasKeys)
    throw new UsageError('give either keys, as in "explain photos/cat.jpg", or a list of them with --keys-from FILE');
  if (options.keyColumn !== undefined && !isList)
    throw new UsageError('--key-column is for a list: add --keys-from FILE, or leave it out');
  const config = await configOf(options);
  await withDatabase(config, async (db) => {
    const all = await registeredPipelines(db, config);
    const batches = answers(db, config, await questionsOf(texts, options, all));
    const names = all.map(({ pipeline }) => pipeline);
    await (texts.length === 1 ? printOne(options, batches) : printMany(options, batches, names));
  });
}
