import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs, styleText } from 'node:util';
import pg from 'pg';
import { startWatch } from '../harness/watching.js';
import { run, start } from '../services/binary.js';
import { type Environment, freePort } from '../services/process.js';
import { type Queue, startSqs } from '../services/sqs.js';
import { startEmbeddedStage } from './embedded.js';
import { startRealStage } from './real.js';
import { BUCKET, RELAY_TOKEN, type Stage } from './stage.js';

const KEYS = Array.from({ length: 50 }, (_, index) => `invoice-${String(index + 1).padStart(2, '0')}.pdf`);
const WATCHED_KEY = 'urgent.pdf';

const heading = (text: string) => console.log(`\n${styleText('bold', text)}`);
const say = (text: string) => console.log(text.trimEnd().replace(/^/gm, '   '));

async function tellStory(stage: Stage, queue: Queue, relayAddress: string, hasStream: boolean): Promise<void> {
  const env = { ...stage.env, S3_BUCKET: BUCKET, QUEUE_URL: queue.url, RELAY_TOKEN, RECONCILER_GRACE: '1s' };
  async function command(name: string): Promise<string> {
    const { code, stdout, stderr } = await run([name], { env });
    if (code !== 0) throw new Error(`${name} exited with ${code}:\n${stdout}${stderr}`);
    return stdout;
  }
  console.log(`On loopback: ${stage.description}.`);
  await command('migrate');
  await command('reconcile');

  heading(`1. ${KEYS.length} objects are written while the relay is down. Every PUT succeeds.`);
  for (const key of KEYS) await stage.client.putObject(BUCKET, key, `contents of ${key}`);
  // The grace must pass on the store's clock, which is read in whole seconds.
  const gracePassed = sleep(2100);
  const relay = start(['relay', '--listen', relayAddress], { env });
  await relay.waitUntil(async () => (await fetch(`http://${relayAddress}/healthz`)).ok);
  await stage.deliverBacklog();
  await relay.stop();
  const delivered = (await queue.drain()).length;
  say(`The relay comes back and ${delivered} events reach the queue. ${KEYS.length - delivered} are lost, silently.`);

  await gracePassed;
  heading('2. bucket-reconciler reconcile');
  say(await command('reconcile'));

  heading('3. The queue has the missing events, and each loss is on record.');
  const keys = await queue.keys();
  say(
    `${keys.length} events for ${new Set(keys).size} objects: ${delivered} original, ${keys.length - delivered} re-emitted.`,
  );
  say(await firstGaps(stage.env.DATABASE_URL));

  heading('4. bucket-reconciler reconcile, again');
  say(await command('reconcile'));

  if (hasStream) await showWatch(stage, queue, env);

  if (String((await queue.keys()).filter((key) => key !== WATCHED_KEY).sort()) !== String(KEYS))
    throw new Error('The queue does not hold one event for each object.');
  console.log(`\n${styleText('green', 'Every object has exactly one event in the queue.')}`);
}

async function showWatch(stage: Stage, queue: Queue, env: Environment): Promise<void> {
  heading('5. bucket-reconciler watch, with the relay down again and a grace of 1s');
  const watch = await startWatch([], env);
  await watch.connected();
  await stage.client.putObject(BUCKET, WATCHED_KEY, 'urgent');
  const writtenAt = performance.now();
  await watch.waitUntil(async () => (await queue.keys()).includes(WATCHED_KEY));
  const seconds = (performance.now() - writtenAt) / 1000;
  say(`${WATCHED_KEY} is on the queue ${seconds.toFixed(1)} s after it was written, with no listing.`);
  await watch.stop();
}

async function firstGaps(connectionString?: string): Promise<string> {
  const client = new pg.Client({ connectionString });
  await client.connect();
  const { rows } = await client
    .query(
      'SELECT key, state, extract(epoch FROM detection_latency)::float AS seconds FROM reconciler.gaps ORDER BY key',
    )
    .finally(() => client.end());
  const shown = rows
    .slice(0, 3)
    .map(({ key, state, seconds }) => `${key}  ${state}  found after ${seconds.toFixed(1)} s`);
  return [...shown, `... and ${rows.length - shown.length} more in the view reconciler.gaps`].join('\n');
}

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
try {
  const { real } = parseArgs({ options: { real: { type: 'boolean' } } }).values;
  const sqs = await startSqs();
  const relayAddress = `127.0.0.1:${await freePort()}`;
  const webhookUrl = `http://${relayAddress}/events`;
  const stage = await (real ? startRealStage(webhookUrl) : startEmbeddedStage(webhookUrl, sqs.endpoint));
  await tellStory(stage, await sqs.createQueue('events'), relayAddress, real);
  await Promise.all([stage.stop(), sqs.stop()]);
} catch (error) {
  console.error((error as Error).message);
  // Whatever was started ends with this process.
  process.exit(1);
}
