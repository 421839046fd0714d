import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { Agent } from 'node:https';
import { join } from 'node:path';
import { Client, NotificationConfig, QueueConfig } from 'minio';
import { signer } from '../../lib/store/sign.js';
import { httpClient } from '../../lib/support/http-client.js';
import { uniqueName } from './aws.js';
import type { Certificates } from './certificates.js';
import type { Host } from './network.js';
import { type Environment, freePort, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

const ACCESS_KEY = 'test-access-key';
const SECRET_KEY = 'test-secret-key';
const NODE_PORT = 9000;

/** The name of the static key that every test MinIO has for SSE-S3 and SSE-KMS. */
export const KMS_KEY_ID = 'test-key';
export const WEBHOOK_ID = 'PRIMARY';
export const WEBHOOK_ARN = `arn:minio:sqs::${WEBHOOK_ID}:webhook`;

/** One notification rule. Its target is the id of a webhook. */
export interface Rule {
  events?: string[];
  prefix?: string;
  suffix?: string;
  target?: string;
}

export const MINIO_ENV = {
  MINIO_ROOT_USER: ACCESS_KEY,
  MINIO_ROOT_PASSWORD: SECRET_KEY,
  MINIO_UPDATE: 'off',
  MINIO_BROWSER: 'off',
  MINIO_KMS_SECRET_KEY: `${KMS_KEY_ID}:${Buffer.alloc(32, 'k').toString('base64')}`,
};

export interface Webhook {
  /** The whole URL, such as `http://127.0.0.1:8080/events`. Nothing need listen there yet. */
  endpoint: string;
  token?: string;
  /** `true` for a directory that survives restarts. It is implied by `queueLimit`. */
  queueDir?: boolean | string;
  queueLimit?: number;
}

export interface MinioOptions {
  /** One of MINIO_RELEASES. */
  release?: string;
  env?: Environment;
  tls?: Certificates;
  webhook?: Webhook;
  /** A drive that outlives the server. */
  drive?: string;
  /** Four or more make an erasure set. */
  driveCount?: number;
  /** Makes it one node of several: where it runs, and the URLs of all nodes' drives. */
  cluster?: { host: Host; drives: string[] };
}

export type Store = ReturnType<typeof connectToStore>;
export type Minio = Awaited<ReturnType<typeof startMinio>>;

/** A client for an S3 server that has the test keys. */
export function connectToStore(endpoint: string, ca?: string, keys = { accessKey: ACCESS_KEY, secretKey: SECRET_KEY }) {
  const { hostname, port, protocol } = new URL(endpoint);
  const client = new Client({
    endPoint: hostname,
    port: Number(port),
    useSSL: protocol === 'https:',
    region: 'us-east-1',
    ...keys,
    ...(ca && { transportAgent: new Agent({ ca, keepAlive: true }) }),
  });
  return {
    endpoint,
    ...keys,
    client,
    /** The product's settings for this store. */
    env: { S3_ENDPOINT: endpoint, S3_ACCESS_KEY: keys.accessKey, S3_SECRET_KEY: keys.secretKey },
    /** A signed request that must succeed, for what the client lacks. `path` is encoded, and may have a query. */
    async request(method: string, path: string, { headers = {}, body = '' } = {}) {
      const url = new URL(endpoint);
      const credentials = { accessKeyId: keys.accessKey, secretAccessKey: keys.secretKey };
      const exchange = { method, path, body, headers: { ...headers, host: url.host } };
      const http = httpClient(url, ca);
      const reply = await http.exchange(signer()(exchange, credentials, 'us-east-1', Date.now())).finally(http.close);
      if (reply.status >= 300) throw new Error(`${method} ${path} was answered with ${reply.status}: ${reply.body}`);
      return { headers: reply.headers, body: String(reply.body) };
    },
    /** Makes a bucket and returns its name. */
    async createBucket(name = uniqueName('bucket'), { versioned = false } = {}) {
      await client.makeBucket(name);
      if (versioned) await client.setBucketVersioning(name, { Status: 'Enabled' });
      return name;
    },
  };
}

/** The MinIO that all test files share. It has no webhook: make a bucket in it, and change nothing else. */
export function sharedMinio(): Store {
  const endpoint = process.env.TEST_MINIO_ENDPOINT;
  if (!endpoint) throw new Error('The shared MinIO exists only under vitest: use startMinio().');
  return connectToStore(endpoint);
}

/** A MinIO of the caller's own, with one drive unless told otherwise. */
export async function startMinio({ release, env, tls, webhook, drive, driveCount, cluster }: MinioOptions = {}) {
  const program = await findProgram('minio', { version: release });
  const home = temporaryDirectory('minio');
  const dataDir = drive ?? join(home, 'data');
  const drives = driveCount ? Array.from({ length: driveCount }, (_, n) => join(dataDir, `${n + 1}`)) : [dataDir];
  const certsDir = join(home, 'certs');
  mkdirSync(dataDir, { recursive: true });
  if (tls) installCertificates(certsDir, tls);
  const wantsQueue = webhook?.queueDir ?? webhook?.queueLimit !== undefined;
  const queueDir = wantsQueue === true ? join(home, 'queue') : wantsQueue || undefined;
  const address = cluster ? `${cluster.host.address}:${NODE_PORT}` : `127.0.0.1:${await freePort()}`;
  const store = connectToStore(`${tls ? 'https' : 'http'}://${address}`, tls?.ca);

  // Nodes join only if their settings are the same, so each finds its own queue by its working directory.
  const queueSetting = cluster && wantsQueue === true ? '/proc/self/cwd/queue' : queueDir;
  let settings: Environment = { HOME: home, ...MINIO_ENV, ...(webhook && webhookEnv(webhook, queueSetting)), ...env };
  // MinIO otherwise refuses drives that share the system's disk.
  if (driveCount || cluster) settings.MINIO_CI_CD = '1';
  const args = ['server', '--address', address, '--certs-dir', certsDir, ...(cluster?.drives ?? drives)];
  const [command, ...commandArgs] = [...(cluster?.host.enter ?? []), program, ...args];
  const launch = () =>
    startServer(command, commandArgs, {
      env: settings,
      cwd: home,
      // The health routes answer before buckets and their notification rules are loaded; the banner comes after.
      readyOutput: /API: http/,
      ready: () => store.client.listBuckets(),
    });
  let server = await launch();

  async function setRules(bucket: string, rules: Rule[]) {
    const all = new NotificationConfig();
    for (const {
      events = ['s3:ObjectCreated:*', 's3:ObjectRemoved:*'],
      prefix,
      suffix,
      target = WEBHOOK_ID,
    } of rules) {
      const rule = new QueueConfig(WEBHOOK_ARN.replace(WEBHOOK_ID, target));
      for (const event of events) rule.addEvent(event);
      if (prefix) rule.addFilterPrefix(prefix);
      if (suffix) rule.addFilterSuffix(suffix);
      all.add(rule);
    }
    await store.client.setBucketNotification(bucket, all);
  }

  return {
    ...store,
    dataDir,
    drives,
    queueDir,
    /** How many events wait in `queue_dir`. */
    queuedEvents: () =>
      queueDir
        ? readdirSync(queueDir, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile()).length
        : 0,
    output: () => server.output(),
    signal: (signal: NodeJS.Signals) => server.signal(signal),
    setRules,
    /** Sends a bucket's events to the webhook. */
    subscribe: (bucket: string, rule: Rule = {}) => setRules(bucket, [rule]),
    /** SIGKILL. The data stays, for `restart`. */
    kill: () => server.kill(),
    /** Stops it if it runs, and starts it on the same port and data, with `changes` to its environment. */
    async restart(changes: Environment = {}) {
      await server.stop();
      settings = { ...settings, ...changes };
      server = await launch();
    },
    /** Ends it for good, and removes its data. */
    async stop() {
      await server.kill();
      await rm(home, { recursive: true, force: true });
    },
  };
}

/** One erasure set, with a node and a drive on each host. Each node has a `queue_dir` of its own. */
export function startMinioCluster(hosts: Host[], webhook: Webhook): Promise<Minio[]> {
  const folders = hosts.map(() => temporaryDirectory('drive'));
  const drives = hosts.map(({ address }, n) => `http://${address}:${NODE_PORT}${folders[n]}`);
  return Promise.all(hosts.map((host, n) => startMinio({ webhook, drive: folders[n], cluster: { host, drives } })));
}

function webhookEnv({ endpoint, token, queueLimit }: Webhook, queueDir?: string): Environment {
  const values = { ENABLE: 'on', ENDPOINT: endpoint, AUTH_TOKEN: token, QUEUE_DIR: queueDir, QUEUE_LIMIT: queueLimit };
  return Object.fromEntries(
    Object.entries(values).map(([name, value]) => [`MINIO_NOTIFY_WEBHOOK_${name}_${WEBHOOK_ID}`, value?.toString()]),
  );
}

function installCertificates(directory: string, { ca, cert, key }: Certificates): void {
  mkdirSync(join(directory, 'CAs'), { recursive: true });
  writeFileSync(join(directory, 'public.crt'), cert);
  writeFileSync(join(directory, 'private.key'), key);
  writeFileSync(join(directory, 'CAs', 'ca.crt'), ca);
}
