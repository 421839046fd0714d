import { randomUUID } from 'node:crypto';
import { mkdtemp, readdir, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Client, NotificationConfig, QueueConfig } from 'minio';
import { pause } from '../../../support/rate.js';
import { type MinioProcess, spawnMinio } from './minio-process.js';
import { Target } from './target.js';

const BUCKET = 'rehearsal';

/** Several of MinIO's retry intervals: what has not moved for this long is not going to. */
const PATIENCE_MS = 15_000;

export interface RigOptions {
  binary: string;
  /** Without it there is no `queue_dir`. */
  queueLimit?: number;
  synchronous?: boolean;
  signal?: AbortSignal;
}

/** A disposable MinIO whose one bucket notifies a target of ours. */
export class Rig {
  readonly target = new Target();
  private readonly credentials = { accessKey: 'rehearsal', secretKey: randomUUID() };
  private minio?: MinioProcess;
  private client!: Client;
  private targetUrl = '';

  private constructor(
    private readonly options: RigOptions,
    private readonly directory: string,
  ) {}

  /** Whatever `use` does, the server ends and its files go. */
  static async run<T>(options: RigOptions, use: (rig: Rig) => Promise<T>): Promise<T> {
    const rig = new Rig(options, await mkdtemp(join(tmpdir(), 'bucket-reconciler-rehearsal-')));
    try {
      rig.targetUrl = await rig.target.listen();
      await rig.restart();
      await rig.client.makeBucket(BUCKET);
      const queue = new QueueConfig('arn:minio:sqs::rehearsal:webhook');
      queue.addEvent('s3:ObjectCreated:*');
      const rules = new NotificationConfig();
      rules.add(queue);
      await rig.client.setBucketNotification(BUCKET, rules);
      return await use(rig);
    } finally {
      await rig.minio?.kill();
      rig.target.close();
      await rm(rig.directory, { recursive: true, force: true });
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

  /** Only while the target is down, when no entry goes away. */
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
    let [last, changedAt] = [await read(), performance.now()];
    while (last !== goal && performance.now() - changedAt < PATIENCE_MS) {
      await this.wait(50);
      const now = await read();
      if (now !== last) [last, changedAt] = [now, performance.now()];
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
