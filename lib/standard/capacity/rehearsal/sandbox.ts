import { execFile, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, readdir, rm, stat } from 'node:fs/promises';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { type AddressInfo, createServer as createTcpServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { Client, NotificationConfig, QueueConfig } from 'minio';
import { errorCode, Failure, UsageError } from '../../../support/errors.js';
import { printable } from '../../../support/text.js';
import { pause } from '../../../support/timing.js';

/** Chooses the HTTP status for one delivery attempt. The event counts as delivered if the status is 2xx. */
type Answer = (key: string, response: ServerResponse) => number | Promise<number>;

export const accept: Answer = () => 200;

/**
 * A webhook on loopback. While "down" it resets connections but keeps listening, so that no other process takes its
 * port.
 */
export class Target {
  /** When each key was first accepted, on the `performance` clock. */
  readonly delivered = new Map<string, number>();
  answer: Answer | 'down' = accept;
  private readonly server = createServer((request, response) => {
    this.handle(request, response).catch(() => response.destroy());
  });

  async listen(): Promise<string> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}/events`;
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  private async handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { answer } = this;
    if (answer === 'down') return void request.socket.resetAndDestroy();
    const body = await text(request);
    const key = body ? decodeURIComponent(JSON.parse(body).Records[0].s3.object.key) : '';
    const status = await answer(key, response);
    if (key && status < 300 && !this.delivered.has(key)) this.delivered.set(key, performance.now());
    response.writeHead(status).end();
  }
}

const START_LIMIT_MS = 120_000;

/** Nothing else is inherited: a MINIO_ variable of the caller's could point the server at real targets. */
const BASE_ENVIRONMENT = { PATH: process.env.PATH, MINIO_UPDATE: 'off', MINIO_BROWSER: 'off' };

interface Build {
  release: string;
  commit: string;
}

export async function readBuild(binary: string): Promise<Build> {
  const remedy = 'name the MinIO server binary, such as /usr/local/bin/minio';
  const options = { env: BASE_ENVIRONMENT, timeout: 30_000 };
  const { stdout } = await promisify(execFile)(binary, ['--version'], options).catch((error) => {
    const cause = { ENOENT: 'no such file', EACCES: 'it is not executable' }[errorCode(error) ?? ''];
    throw new UsageError(`cannot run ${binary}: ${cause ?? 'it fails on --version'}; ${remedy}`);
  });
  // The client, mc, prints the same form of line under its own name.
  const [, release, commit = ''] =
    /^(?!mc )\S+ version ((?:RELEASE|DEVELOPMENT)\.\S+)(?: \(commit-id=(\w+))?/.exec(stdout) ?? [];
  if (!release) throw new UsageError(`${binary} does not report a MinIO server release: ${remedy}`);
  return { release, commit };
}

async function freePort(): Promise<number> {
  const server = createTcpServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

interface MinioProcess {
  port: number;
  /** SIGKILL, so the server saves nothing on its way out. */
  kill(): Promise<void>;
}

/** Starts a single-drive server on loopback that keeps everything under `directory`, and waits until it is ready. */
async function spawnMinio(
  binary: string,
  directory: string,
  environment: Record<string, string>,
  signal?: AbortSignal,
): Promise<MinioProcess> {
  const port = await freePort();
  const child = spawn(binary, ['server', join(directory, 'data'), '--address', `127.0.0.1:${port}`], {
    env: { ...BASE_ENVIRONMENT, HOME: directory, ...environment },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  let output = '';
  let ready = false;
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      // The server takes writes before it has loaded its notification rules. The banner comes after that.
      ready ||= /API: +http/.test(output + chunk);
      output = (output + chunk).slice(-400);
    });
  }
  let running = true;
  const ended = new Promise((resolve) => child.once('close', resolve).once('error', resolve)).then(() => {
    running = false;
  });
  const kill = async () => {
    child.kill('SIGKILL');
    await ended;
  };
  try {
    const deadline = performance.now() + START_LIMIT_MS;
    while (!ready) {
      signal?.throwIfAborted();
      if (!running || performance.now() > deadline) {
        throw new Failure(`${binary} did not start: ${printable(output.replace(/\s+/g, ' ').trim()) || 'no output'}`);
      }
      await pause(50);
    }
  } catch (error) {
    await kill();
    throw error;
  }
  return { port, kill };
}

const BUCKET = 'rehearsal';

/** Several of MinIO's retry intervals. A count that has not changed for this long is taken as final. */
const STALL_TIMEOUT_MS = 15_000;

export interface SandboxOptions {
  binary: string;
  /** If this is absent, the server has no `queue_dir`. */
  queueLimit?: number;
  synchronous?: boolean;
  signal?: AbortSignal;
}

/** A disposable MinIO whose one bucket notifies a target of ours. */
export class Sandbox {
  readonly target = new Target();
  private readonly credentials = { accessKey: 'rehearsal', secretKey: randomUUID() };
  private minio?: MinioProcess;
  private client!: Client;
  private targetUrl = '';

  private constructor(
    private readonly options: SandboxOptions,
    private readonly directory: string,
  ) {}

  /** Runs `use` on a new sandbox. The server is killed and its files are deleted afterwards, even if `use` throws. */
  static async run<T>(options: SandboxOptions, use: (sandbox: Sandbox) => Promise<T>): Promise<T> {
    const sandbox = new Sandbox(options, await mkdtemp(join(tmpdir(), 'bucket-reconciler-rehearsal-')));
    try {
      sandbox.targetUrl = await sandbox.target.listen();
      await sandbox.restart();
      await sandbox.client.makeBucket(BUCKET);
      const queue = new QueueConfig('arn:minio:sqs::rehearsal:webhook');
      queue.addEvent('s3:ObjectCreated:*');
      const rules = new NotificationConfig();
      rules.add(queue);
      await sandbox.client.setBucketNotification(BUCKET, rules);
      return await use(sandbox);
    } finally {
      await sandbox.minio?.kill();
      sandbox.target.close();
      await rm(sandbox.directory, { recursive: true, force: true });
    }
  }

  /** Kills the server, and starts it again on the same files. */
  async restart(): Promise<void> {
    await this.minio?.kill();
    const { binary, queueLimit, synchronous, signal } = this.options;
    const environment = {
      MINIO_ROOT_USER: this.credentials.accessKey,
      MINIO_ROOT_PASSWORD: this.credentials.secretKey,
      MINIO_API_SYNC_EVENTS: synchronous ? 'on' : 'off',
      MINIO_NOTIFY_WEBHOOK_ENABLE_rehearsal: 'on',
      MINIO_NOTIFY_WEBHOOK_ENDPOINT_rehearsal: this.targetUrl,
      MINIO_NOTIFY_WEBHOOK_QUEUE_DIR_rehearsal: queueLimit === undefined ? '' : join(this.directory, 'queue'),
      MINIO_NOTIFY_WEBHOOK_QUEUE_LIMIT_rehearsal: String(queueLimit ?? 0),
    };
    this.minio = await spawnMinio(binary, this.directory, environment, signal);
    const address = { endPoint: '127.0.0.1', port: this.minio.port, useSSL: false, region: 'us-east-1' };
    // A retry would hide the result and the latency that are being measured.
    this.client = new Client({ ...address, ...this.credentials, retryOptions: { disableRetry: true } });
  }

  async put(key: string): Promise<void> {
    this.options.signal?.throwIfAborted();
    await this.client.putObject(BUCKET, key, key);
  }

  private async entries(): Promise<string[]> {
    const queue = join(this.directory, 'queue', 'minio-webhook-rehearsal');
    return (await readdir(queue)).map((name) => join(queue, name));
  }

  async queued(): Promise<number> {
    return (await this.entries()).length;
  }

  /** Call this only while the target is down. Otherwise an entry could be deleted before its size is read. */
  async queueSize(): Promise<{ fileBytes: number; diskBytes: number }> {
    const size = { fileBytes: 0, diskBytes: 0 };
    for (const entry of await this.entries()) {
      const file = await stat(entry);
      size.fileBytes += file.size;
      size.diskBytes += file.blocks * 512;
    }
    return size;
  }

  /** Waits until `read` reaches `goal`, or stops changing. Gives the last reading. */
  async reach(goal: number, read: () => number | Promise<number>): Promise<number> {
    let last = await read();
    let changedAt = performance.now();
    while (last !== goal && performance.now() - changedAt < STALL_TIMEOUT_MS) {
      await this.wait(50);
      const now = await read();
      if (now !== last) changedAt = performance.now();
      last = now;
    }
    return last;
  }

  /** Waits until the queue on disk is empty, or no longer shrinks. */
  async drain(): Promise<void> {
    await this.reach(0, () => this.queued());
  }

  async wait(ms: number): Promise<void> {
    await pause(ms, this.options.signal);
    this.options.signal?.throwIfAborted();
  }
}
