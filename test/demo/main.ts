import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs, styleText } from 'node:util';
import pg from 'pg';
import { startWatch } from '../harness/watching.js';
import { run } from '../services/binary.js';
import { type Gateway, startGateway } from '../services/gateway.js';
import { startEmbeddedFixture } from './embedded.js';
import { BUCKET, type Fixture } from './fixture.js';
import { startRealFixture } from './real.js';

const HOUR = 3_600_000;
const QUERY = 'select object_key as key, etag from documents';

const heading = (text: string) => console.log(`\n${styleText('bold', text)}`);
const say = (text: string) => console.log(text.trimEnd().replace(/^(?=.)/gm, '   '));

/** It writes a row for each event that its webhook gets. */
async function startApplication(webhook: Gateway, connectionString: string) {
  const db = new pg.Pool({ connectionString, max: 1 });
  await db.query('CREATE TABLE documents (object_key text, etag text); CREATE INDEX ON documents (object_key)');
  const application = {
    isUp: true,
    keys: async () => (await db.query('SELECT object_key FROM documents')).rows.map((row) => row.object_key),
    stop: () => db.end(),
  };
  webhook.behave(async ({ body }) => {
    if (!application.isUp && body) return { status: 503 };
    for (const { s3 } of body ? JSON.parse(body).Records : [])
      await db.query('INSERT INTO documents VALUES ($1, $2)', [decodeURIComponent(s3.object.key), s3.object.eTag]);
    return {};
  });
  return application;
}

async function runDemo(fixture: Fixture, webhook: Gateway, hasStream: boolean): Promise<void> {
  const application = await startApplication(webhook, fixture.applicationDatabaseUrl);
  const env = {
    ...fixture.env,
    S3_BUCKET: BUCKET,
    RECONCILER_FEED_DATABASE_URL: fixture.applicationDatabaseUrl,
    RECONCILER_FEED_QUERY: QUERY,
    RECONCILER_WEBHOOK_URL: webhook.url,
    RECONCILER_GRACE: '1s',
  };
  async function command(line: string, expectedCode = 0): Promise<string> {
    const { code, stdout, stderr } = await run(line.split(' '), { env });
    if (code !== expectedCode) throw new Error(`${line} exited with ${code}:\n${stdout}${stderr}`);
    return stdout;
  }
  const uploaded: string[] = [];
  async function upload(key: string, { isHeard, at }: { isHeard: boolean; at?: Date }): Promise<void> {
    application.isUp = isHeard;
    await fixture.upload(key, at);
    application.isUp = true;
    uploaded.push(key);
  }
  console.log(`On loopback: ${fixture.description}, and an application that writes a row for each upload.`);

  heading('1. Last week, 50 invoices were uploaded. For a day the application was down.');
  const weekAgo = Math.floor(Date.now() / HOUR) * HOUR - 7 * 24 * HOUR;
  for (let number = 1; number <= 50; number++) {
    const at = new Date(weekAgo + 3 * number * HOUR);
    await upload(`incoming/${1000 + number}.pdf`, { at, isHeard: number <= 20 || number > 28 });
  }
  say('Every upload succeeded, and nobody noticed anything.');

  heading(`2. bucket-reconciler check --query '${QUERY}'`);
  say((await command('check', 3)).split('\n\n')[0]);

  heading('3. bucket-reconciler migrate, and bucket-reconciler backfill --from 30d');
  await command('migrate');
  say(await command('backfill --from 30d --yes'));
  say((await command('check')).split('\n')[0]);

  heading('4. Today one more event is lost. bucket-reconciler reconcile runs on its schedule.');
  await upload('incoming/1051.pdf', { isHeard: false });
  // The grace must pass on the store's clock, which is read in whole seconds.
  await sleep(2100);
  say(await command('reconcile'));

  if (hasStream) {
    heading('5. bucket-reconciler watch does not wait for the schedule. Its grace is 1s here.');
    const watch = await startWatch([], env);
    await watch.connected();
    await upload('urgent.pdf', { isHeard: false });
    const writtenAt = performance.now();
    await watch.waitUntil(async () => (await application.keys()).includes('urgent.pdf'));
    say(
      `The event of urgent.pdf is lost, and it is processed ${((performance.now() - writtenAt) / 1000).toFixed(1)} s later.`,
    );
    await watch.stop();
  }

  if (String((await application.keys()).sort()) !== String(uploaded.sort()))
    throw new Error('The application does not have one row for each upload.');
  console.log(`\n${styleText('green', `The application has processed each of the ${uploaded.length} uploads once.`)}`);
  await application.stop();
}

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
try {
  const { real } = parseArgs({ options: { real: { type: 'boolean' } } }).values;
  const webhook = await startGateway();
  const fixture = await (real ? startRealFixture : startEmbeddedFixture)(webhook.url);
  await runDemo(fixture, webhook, real);
  await Promise.all([fixture.stop(), webhook.stop()]);
} catch (error) {
  console.error((error as Error).message);
  // Whatever was started ends with this process.
  process.exit(1);
}
