import { expect, onTestFinished } from 'vitest';
import { parseNotification } from '../../../lib/messages/parse.js';
import { startGarage } from '../../services/garage.js';
import { startGateway } from '../../services/gateway.js';
import { startMinio } from '../../services/minio.js';
import { startNats } from '../../services/nats.js';
import { createDatabase } from '../../services/postgres.js';
import { mcFor } from '../../standard/audit/mc.js';
import { DOCUMENTS, handle } from '../../table/application.js';

// What the reader of each guide has before they begin: real servers, and an application that gets its events.

const BUCKET = 'uploads';

function untilTestEnds(server) {
  onTestFinished(() => server.stop());
  return server;
}

/** `printed` maps the guide's addresses to the test's. `onEvent` is what the application does with an event. */
async function situation(store, printed: Record<string, string>, onEvent = async (_event) => {}) {
  const [db, hook] = [await createDatabase(), untilTestEnds(await startGateway())];
  const events = [];
  hook.behave(async ({ body }) => {
    for (const event of body ? parseNotification(body) : []) {
      await onEvent(event);
      events.push(event);
    }
    return {};
  });
  await store.createBucket(BUCKET);
  const replacements = {
    'S3_ACCESS_KEY=reconciler S3_SECRET_KEY=secret': `S3_ACCESS_KEY=${store.accessKey} S3_SECRET_KEY=${store.secretKey}`,
    'postgres://reconciler:secret@postgres:5432/events': `'${db.url}'`,
    'http://minio:9000': store.endpoint,
    'http://garage:3900': store.endpoint,
    'http://app:3000/minio-events': hook.url,
    ...printed,
  };
  const put = (key: string) => store.client.putObject(BUCKET, key, 'x');
  return {
    store,
    db,
    hook,
    put,
    lose: put,
    /** The variables that the guide puts in the Secret of the sink. */
    secrets: {},
    received: async () => events.map(({ key }) => key),
    /** A text of the guide, for these servers. */
    own(text: string) {
      const own = Object.entries(replacements).reduce((so, [from, to]) => so.replaceAll(from, to), text);
      expect(own.match(/(?<=\w+:\/\/)(\S+@)?[\w.]+/g)?.filter((host) => !host.endsWith('127.0.0.1')) ?? []).toEqual([]);
      return own;
    },
  };
}

/** Subscribes the bucket to a target of MinIO's, and gives a function that uploads an object without an event. */
async function subscribe({ store, put }, arn: string) {
  const { mc } = await mcFor(store);
  const add = () => mc('event', 'add', `m/${BUCKET}`, arn, '--event', 'put');
  await add();
  return async (key: string) => {
    await store.client.removeAllBucketNotification(BUCKET);
    await put(key);
    await add();
  };
}

export async function withWebhook(printed = {}, onEvent?) {
  const store = untilTestEnds(await startMinio());
  const world = await situation(store, printed, onEvent);
  const { mc } = await mcFor(store);
  await mc('admin', 'config', 'set', 'm', 'notify_webhook:app', `endpoint=${world.hook.url}`);
  await store.restart();
  return { ...world, lose: await subscribe(world, 'arn:minio:sqs::app:webhook') };
}

export async function withTable() {
  const app = await createDatabase();
  await app.query(DOCUMENTS);
  const printed = { 'postgres://reader:secret@postgres:5432/app': `'${app.url}'` };
  const world = await withWebhook(printed, (event) => handle(app, event));
  return { ...world, secrets: { RECONCILER_FEED_DATABASE_URL: app.url } };
}

export async function withBroker() {
  const nats = untilTestEnds(await startNats());
  const stream = await nats.createStream({ subjects: ['minio.events'] });
  const target = { ENABLE: 'on', ADDRESS: `127.0.0.1:${nats.port}`, SUBJECT: 'minio.events', JETSTREAM: 'on' };
  const env = Object.fromEntries(
    Object.entries(target).map(([name, value]) => [`MINIO_NOTIFY_NATS_${name}_app`, value]),
  );
  const world = await situation(untilTestEnds(await startMinio({ env })), { 'nats://nats:4222': nats.url });
  return {
    ...world,
    lose: await subscribe(world, 'arn:minio:sqs::app:nats'),
    secrets: { RECONCILER_NATS_URL: nats.url },
    received: async () =>
      (await stream.messages()).flatMap(({ body }) => parseNotification(body)).map(({ key }) => key),
  };
}

export const withoutEvents = async () => situation(untilTestEnds(await startGarage()), {});
