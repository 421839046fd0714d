import { meansSeveral } from '../lib/config/choose.js';
import { allPipelines } from '../lib/config/load.js';
import { withDatabase } from '../lib/db/database.js';
import { ensureSchema, requireSchema } from '../lib/db/migrations.js';
import { type Quarantined, quarantinedPages, releaseQuarantined } from '../lib/db/quarantined.js';
import { Failure, UsageError } from '../lib/support/errors.js';
import { count, formatTime } from '../lib/support/text.js';
import {
  type CommonOptions,
  configOf,
  configWithSink,
  type OperatorOptions,
  operatorOf,
  stepLines,
  wholeNumber,
} from './cli/context.js';
import { jsonArray, printNote, printResult, streamLines } from './cli/output.js';

type Options = CommonOptions & OperatorOptions & { id?: string[]; all?: boolean };

const idsOf = ({ id }: Options) => id?.map((text) => wholeNumber(text, '--id'));

function refusePipeline({ pipeline }: Options): void {
  if (pipeline) throw new UsageError('the quarantine is of all pipelines: choose messages with --id, not --pipeline');
}

const row = (id: string, received: string, purpose: string, reason: string) =>
  `${id.padEnd(6)}  ${received.padEnd(19)}  ${purpose.padEnd(7)}  ${reason}`;

function linesOf({ id, receivedAt, purpose, reason, body }: Quarantined, withBody: boolean): string[] {
  return [row(String(id), formatTime(receivedAt), purpose, reason), ...(withBody ? [`  ${body.toString()}`] : [])];
}

function advice(options: Options, first: number | undefined): string[] {
  if (first === undefined) return [options.id ? 'No such message is in quarantine.' : 'The quarantine is empty.'];
  const chosen = options.id ? ['--id', options.id.join(',')] : [];
  const steps = [
    ...(options.id ? [] : [{ purpose: 'see a body', args: ['quarantine', '--id', String(first)] }]),
    { purpose: 'once a pipeline takes them', args: ['quarantine', 'retry', ...chosen] },
    {
      purpose: 'or delete them for good',
      args: ['quarantine', 'discard', ...(options.id ? chosen : ['--all']), '--reason', 'not events of ours'],
    },
  ];
  return ['', ...stepLines(options, steps)];
}

export default async function list(options: Options): Promise<void> {
  refusePipeline(options);
  const ids = idsOf(options);
  await withDatabase(await configOf(options), async (db) => {
    await requireSchema(db);
    const array = options.json ? jsonArray() : undefined;
    let first: number | undefined;
    for await (const page of quarantinedPages(db, ids)) {
      const heading = first === undefined ? [row('ID', 'RECEIVED (UTC)', 'TO', 'REASON')] : [];
      first ??= page[0]?.id;
      if (array) await array.add(page.map((message) => ({ ...message, body: message.body.toString() })));
      else await streamLines([...heading, ...page.flatMap((message) => linesOf(message, ids !== undefined))]);
    }
    if (array) await array.end();
    else for (const line of advice(options, first)) printNote(line);
  });
}

export async function retry(options: Options): Promise<void> {
  const ids = idsOf(options);
  const operator = operatorOf(options);
  const [{ registerAll }, { retryQuarantined }] = await Promise.all([
    import('../lib/pipelines/register.js'),
    import('../lib/feed/retry-quarantined.js'),
  ]);
  // Load the configuration with --pipeline only to validate it, and then without, because an event must go to every
  // pipeline that matches it.
  allPipelines(await configOf(options));
  if (meansSeveral(options.pipeline))
    throw new UsageError('here --pipeline names the one pipeline that the messages were delivered to: give one name');
  const config = await configWithSink({ ...options, pipeline: undefined });
  let kept = 0;
  const onKept = (id: number, reason: string) => {
    kept++;
    printNote(`message ${id} stays: ${reason}`);
  };
  const retried = await withDatabase(config, async (db) =>
    registerAll(db, config).then(() =>
      retryQuarantined(db, config.pipelines, { ids, deliveredTo: options.pipeline?.[0], operator, onKept }),
    ),
  );
  printResult(options, { retried, kept }, [
    `${count(retried, 'message')} forwarded or recorded, and out of quarantine`,
  ]);
  if (kept > 0)
    throw new Failure(`still in quarantine: ${count(kept, 'message')}. Correct the pipelines, or discard them`);
}

export async function discard(options: Options): Promise<void> {
  const ids = idsOf(options);
  const operator = operatorOf(options);
  if (!ids && !options.all) throw new UsageError('say which messages to discard, with --id or --all');
  refusePipeline(options);
  const config = await configOf(options);
  const discarded = await withDatabase(config, async (db) => {
    await ensureSchema(db, config);
    return releaseQuarantined(db, ids, 'discard', operator);
  });
  printResult(options, { discarded }, [`discarded ${count(discarded, 'message')}`]);
}
