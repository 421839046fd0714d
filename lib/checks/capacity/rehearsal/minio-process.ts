import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { errorCode, Failure, UsageError } from '../../../support/errors.js';
import { pause } from '../../../support/rate.js';
import { printable } from '../../../support/text.js';

const START_LIMIT_MS = 120_000;

/** Nothing else is inherited: a MINIO_ variable of the caller's could point the server at real targets. */
const BASE_ENVIRONMENT = { PATH: process.env.PATH, MINIO_UPDATE: 'off', MINIO_BROWSER: 'off' };

export interface Build {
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
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

export interface MinioProcess {
  port: number;
  /** SIGKILL, so the server saves nothing on its way out. */
  kill(): Promise<void>;
}

/** Starts a single-drive server on loopback that keeps everything under `directory`, and waits until it is ready. */
export async function spawnMinio(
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
