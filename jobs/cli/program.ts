import { createRequire } from 'node:module';
import { Command, Option } from 'commander';
import {
  asList,
  BY_FLAG,
  JSON_FLAG,
  KEY_COLUMN_FLAG,
  KEYS_ENCODED_FLAG,
  REASON_FLAG,
  refuseEarlyFlags,
  refuseRepeatedFlags,
  refuseWithout,
  withGapFilter,
  ZONE_FLAG,
  ZONE_HOOK,
} from './flags.js';

// Every command and flag is declared here. A command's code is loaded only when it runs, which keeps --help quick.

export const program = new Command('bucket-reconciler')
  .description('Finds the bucket notifications that MinIO or S3 lost, and sends them again.')
  .exitOverride()
  .showHelpAfterError('(add --help to see what it takes)')
  .option('-V, --version', 'print the version')
  .on('option:version', () => {
    // This relative path also works from the bundle, since dist/jobs is at the same depth as this file.
    process.stdout.write(`${createRequire(import.meta.url)('../../package.json').version}\n`);
    process.exit(0);
  })
  .enablePositionalOptions();

/** Loads a command's function, which takes its arguments and then its options. */
type Load = () => Promise<(...parameters: never[]) => Promise<void>>;

function command(usage: string, description: string, load: Load, parent = program): Command {
  return parent
    .command(usage)
    .description(description)
    .option('-c, --config <file>', 'YAML file of settings')
    .option('-p, --pipeline <name>', 'only this pipeline; may be repeated, and may hold *', asList)
    .option('--set <name=value>', 'any setting; may be repeated', (pair, pairs: string[] = []) => [...pairs, pair])
    .action(async (...parameters) => (await load())(...(parameters.slice(0, -1) as never[])));
}

program.commandsGroup('Repair:');

command(
  'reconcile',
  'find lost notifications and send them again: the scheduled job',
  async () => (await import('../reconcile.js')).default,
)
  .option('--full', 'list every key, also where prefix has a time')
  .option('--grace <duration>', 'leave writes younger than this to the next run')
  .option('--time-limit <duration>', 'save progress and end after this long; the next turn goes on')
  .option('--dry-run', 'show what would be sent; store and send nothing')
  .addOption(
    new Option('--every <duration>', 'stay running, and start a turn this often').conflicts(['full', 'dryRun']),
  )
  .option(...JSON_FLAG);

command(
  'watch',
  "repair each loss at the end of its grace, from MinIO's live stream",
  async () => (await import('../watch.js')).default,
)
  .option('--listen <host:port>', 'where to serve health and metrics', '127.0.0.1:9465')
  .option('--grace <duration>', 'how long a notification may take before it counts as lost');

const NEW_BACKFILL = ['from', 'to', 'prefix', 'key', 'keysFrom', 'inventory', 'datesOnly', 'force', 'dryRun'];

command(
  'backfill',
  'send what the ledger lacks of a window, a prefix or a list of keys',
  async () => (await import('../backfill.js')).default,
)
  .option('--from <time>', 'writes from this time: 2026-03-10, "2026-03-10 14:00", 2h, yesterday')
  .option('--to <time>', 'writes before this time; at the latest one grace ago')
  .option(...ZONE_FLAG)
  .hook(...ZONE_HOOK)
  .option('--prefix <text>', 'only keys that start with this')
  .option('--key <key>', 'only this key; may be repeated', (key, keys: string[] = []) => [...keys, key])
  .addOption(
    new Option(
      '--keys-from <file>',
      'only these keys: one a line, CSV, JSON or JSON Lines; - is standard input',
    ).conflicts('key'),
  )
  .option(...KEY_COLUMN_FLAG)
  .option(...KEYS_ENCODED_FLAG)
  .addOption(
    new Option(
      '--inventory <manifest>',
      'read an S3 Inventory in place of a listing: its manifest.json, as a path or s3://bucket/key',
    ).conflicts(['key', 'keysFrom']),
  )
  .option('--force', 'replay everything in the window, delivered or not')
  .option('--rate <events>', 'the most events a second; by default emitRate')
  .addOption(
    new Option('--dates-only', 'list only the keys that hold a time of the window; needs --from').conflicts([
      'key',
      'keysFrom',
      'inventory',
    ]),
  )
  .option('--dry-run', 'list the keys that would be sent; store and send nothing')
  .option('-y, --yes', 'do not ask')
  .addOption(new Option('--resume <id>', 'go on with a backfill that has stopped').conflicts(NEW_BACKFILL))
  .addOption(new Option('--cancel <id>', 'give up a backfill').conflicts([...NEW_BACKFILL, 'resume', 'rate']))
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

program.commandsGroup('Feed the ledger:');

command(
  'relay',
  "serve MinIO's webhook: forward events to the sink, and record them",
  async () => (await import('../serve.js')).relay,
).option('--listen <host:port>', 'where to listen', '127.0.0.1:8080');

command(
  'record [file]',
  'put delivered events in the ledger, from JSON or JSON Lines (- is standard input), a queue, a stream or a broker',
  async () => (await import('../record.js')).default,
)
  .option('--queue <url>', 'read and empty a dedicated SQS queue, until stopped')
  .option('--stream <name>', 'read a Kinesis or Yandex stream, until stopped')
  .option('--broker', "read the pipeline's NATS, AMQP or Kafka sink beside its consumers, until stopped")
  .option('--share <percent>', "the most of each shard's read capacity to use (default: 50)")
  .option(...JSON_FLAG);

command(
  'retire-feed',
  'give up a reader that has stopped, so that runs no longer wait for it',
  async () => (await import('../actions.js')).retireFeed,
)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

program.commandsGroup('Look:');

command(
  'check',
  'list the uploads that the application has never processed, by its own table',
  async () => (await import('../check.js')).default,
)
  .option('--query <sql>', 'the rows of processed uploads; by default feedQuery')
  .addOption(
    new Option('--rows <file>', 'take the rows from an export: CSV, JSON or JSON Lines; - is standard input').conflicts(
      'query',
    ),
  )
  .option(...KEY_COLUMN_FLAG)
  .option(...KEYS_ENCODED_FLAG)
  .option('--orphans', 'list the rows that have no object instead')
  .option('--prefix <text>', 'only keys that start with this')
  .option('--from <time>', 'only writes from this time: 2026-03-10, "2026-03-10 14:00", 2h, yesterday')
  .option('--to <time>', 'only writes before this time')
  .option(...ZONE_FLAG)
  .hook(...ZONE_HOOK)
  .addOption(new Option('--csv', 'print all findings as CSV, which backfill --keys-from reads').conflicts('json'))
  .option(...JSON_FLAG);

command(
  'status',
  'say whether each pipeline is healthy, why not, and what to run',
  async () => (await import('../status.js')).default,
).option(...JSON_FLAG);

const DRY_ACTION_FLAG = ['--dry-run', 'count the gaps that would change; change nothing'] as const;

const gaps = command(
  'gaps',
  'list lost notifications, the last found first; retry or dismiss them',
  async () => (await import('../gaps.js')).default,
);
withGapFilter(gaps, 'any of open, sent, repaired, late, superseded, exhausted, dismissed')
  .option('--limit <rows>', 'at most this many; by default 50 in a table on a terminal, and otherwise all')
  .addOption(new Option('--csv', 'print the result as CSV').conflicts('json'))
  .addOption(new Option('--summary', 'count the gaps by pipeline, prefix and time instead').conflicts(['csv', 'limit']))
  .option(...JSON_FLAG)
  .hook('preSubcommand', refuseEarlyFlags);

withGapFilter(
  command('retry', 'let the next run send gaps again', async () => (await import('../actions.js')).retry, gaps),
  'any of exhausted, dismissed, sent; by default exhausted',
)
  .option(...DRY_ACTION_FLAG)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

withGapFilter(
  command('dismiss', 'close gaps without sending them', async () => (await import('../actions.js')).dismiss, gaps),
  'any of open, sent, exhausted; by default all three',
)
  .option(...DRY_ACTION_FLAG)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

command(
  'explain [keys...]',
  'did this file get through? A timeline and a verdict; of many keys, a line for each',
  async () => (await import('../explain.js')).default,
)
  .option('--keys-from <file>', 'these keys: one a line, CSV, JSON or JSON Lines; - is standard input')
  .option(...KEY_COLUMN_FLAG)
  .option(...KEYS_ENCODED_FLAG)
  .option(...JSON_FLAG);

command(
  'report [month]',
  'was every loss found in time? For a month such as 2025-11, or any period',
  async () => (await import('../report.js')).default,
)
  .option('--from <time>', 'writes from this time: 2025-11, 2026-03-10, "2026-03-10 14:00", 2h, yesterday')
  .option('--to <time>', 'writes before this time; by default, all whose check is due')
  .option(...ZONE_FLAG)
  .option(...JSON_FLAG);

command(
  'monitor',
  'serve the read-only status page, and metrics',
  async () => (await import('../serve.js')).monitor,
).option('--listen <host:port>', 'where to listen', '127.0.0.1:9464');

command(
  'doctor',
  'test each connection and permission, the clocks, the bucket rules and the timing',
  async () => (await import('../doctor.js')).default,
).option(...JSON_FLAG);

program.commandsGroup('Act:');

const MESSAGES_FLAG = ['--id <ids>', 'only these messages', asList] as const;

const quarantine = command(
  'quarantine',
  'list the messages that were set aside; retry or discard them',
  async () => (await import('../quarantine.js')).default,
)
  .option('--id <ids>', 'only these messages, each with its body', asList)
  .option(...JSON_FLAG)
  .hook('preSubcommand', refuseEarlyFlags);

command(
  'retry',
  'forward or record those that a pipeline takes now',
  async () => (await import('../quarantine.js')).retry,
  quarantine,
)
  .option(...MESSAGES_FLAG)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

command('discard', 'delete messages for good', async () => (await import('../quarantine.js')).discard, quarantine)
  .option(...MESSAGES_FLAG)
  .addOption(new Option('--all', 'every message').conflicts('id'))
  .requiredOption(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

command('pause', 'stop sending re-emits; detection goes on', async () => (await import('../actions.js')).pause)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

command('resume', 'send re-emits again, after a pause or a hold', async () => (await import('../actions.js')).resume)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

program.commandsGroup('Check:');

command(
  'audit',
  "compare MinIO's delivery of notifications with a contract file",
  async () => (await import('../audit.js')).default,
)
  .option('--contract <file>', 'the contract')
  .option('--mc-config <file>', 'the output of "mc admin config get" for notify_webhook and api; - is standard input')
  .addOption(new Option('--init', 'draft the contract from the live server').conflicts(['report', 'json']))
  .addOption(new Option('--report', 'print the Markdown section for an operations README').conflicts('json'))
  .option(...JSON_FLAG);

command(
  'capacity',
  "check that MinIO's queue bridges an outage of its target",
  async () => (await import('../capacity.js')).default,
)
  .option('--contract <file>', 'take from this contract what no flag gives')
  .option('--peak-rate <rate>', 'events a second at the busiest time; by default measured in the ledger')
  .option('--max-outage <duration>', 'the longest time without a delivery, such as 1h')
  .option('--drain-rate <rate>', 'events a second that the target takes from one node')
  .option('--storage <size>', 'disk for the queue on one node, such as 2GiB')
  .option('--queue-limit <events>', "the target's queue_limit")
  .option('--rehearse <binary>', 'also measure it, on a disposable server from this MinIO binary')
  .option('--full-scale', 'rehearse the whole outage and the whole queue, however long it takes')
  .option(...JSON_FLAG);

command(
  'drill',
  'lose one event on purpose, and time how long the scheduled job takes to repair it',
  async () => (await import('../drill.js')).default,
).option(...JSON_FLAG);

program.commandsGroup('Upkeep:');

command(
  'migrate',
  'create or upgrade the schema, and register the configured pipelines',
  async () => (await import('../migrate.js')).default,
).option(...JSON_FLAG);

command(
  'baseline',
  'take objects older than coverage start as delivered',
  async () => (await import('../baseline.js')).default,
)
  .option('--from <time>', 'after a restore from backup: take the writes from this time as delivered instead')
  .option('--to <time>', 'the end of that span, not included')
  .option('-y, --yes', 'do not ask')
  .option(...ZONE_FLAG)
  .hook(...ZONE_HOOK)
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

command(
  'prune',
  'delete what is past keepLedger and keepEvidence, and that no run needs',
  async () => (await import('../prune.js')).default,
)
  .option('--dry-run', 'count what would be deleted; delete nothing')
  .option('--forget', 'delete all that is known of a retired pipeline; needs --pipeline and --reason')
  .hook('preAction', refuseWithout(['reason', 'by'], 'forget'))
  .option(...REASON_FLAG)
  .option(...BY_FLAG)
  .option(...JSON_FLAG);

refuseRepeatedFlags(program);
