import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { basename } from 'node:path';
import { endWithThisProcess, unprivilegedAccount } from './cleanup.js';
import { waitFor } from './wait.js';

export { temporaryDirectory } from './cleanup.js';

export type Environment = Record<string, string | undefined>;

export interface ProcessOptions {
  /** The whole environment, apart from PATH: nothing else is inherited. */
  env?: Environment;
  cwd?: string;
  stdin?: string | Uint8Array;
  /** Hears standard output as it comes. */
  onStdout?: (text: string) => void;
  /** As root, run as `nobody`. */
  unprivileged?: boolean;
  /** What `stop()` sends. */
  stopSignal?: NodeJS.Signals;
  /** What `kill()` sends, and what the program gets when the tests end without stopping it. */
  killSignal?: NodeJS.Signals;
}

export interface ServerOptions extends ProcessOptions {
  readyOutput?: RegExp;
  ready?: () => unknown;
}

export interface Outcome {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

export type RunningProcess = ReturnType<typeof startProcess>;

const STOP_TIMEOUT = 30_000;
// Above 13333, which MinIO refuses even with its console off, and below the ephemeral range, so that no outgoing
// connection takes a port while its server is down.
const FIRST_PORT = 14_000;
const PORT_COUNT = 5_000;

/** A loopback port that no other caller is given, in any process, for as long as this process lives. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = FIRST_PORT + randomInt(PORT_COUNT);
    // Holding its twin claims the port while nothing listens on it.
    if (!(await tryListening(port + PORT_COUNT))) continue;
    const probe = await tryListening(port);
    if (!probe) continue;
    await once(probe.close(), 'close');
    return port;
  }
}

async function tryListening(port: number) {
  const server = createServer().listen(port, '127.0.0.1');
  try {
    await once(server, 'listening');
    return server.unref();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
  }
}

/** Starts a program that cannot outlive this process. */
export function startProcess(program: string, args: string[], options: ProcessOptions = {}) {
  const { stopSignal = 'SIGTERM', killSignal = 'SIGKILL' } = options;
  const child = spawn(program, args, {
    cwd: options.cwd,
    env: { PATH: process.env.PATH, ...options.env },
    detached: true,
    ...(options.unprivileged && unprivilegedAccount()),
  });
  const written = { stdout: '', stderr: '', both: '' };
  for (const stream of ['stdout', 'stderr'] as const) {
    child[stream].setEncoding('utf8').on('data', (text: string) => {
      written[stream] += text;
      written.both += text;
    });
  }
  if (options.onStdout) child.stdout.on('data', options.onStdout);
  // A program may exit without reading its input.
  child.stdin.on('error', () => {}).end(options.stdin);
  const forget = child.pid ? endWithThisProcess(child.pid, killSignal) : undefined;

  const ended = new AbortController();
  const exited = new Promise<Outcome>((resolve) => {
    child.once('error', (error) => {
      written.stderr += error.message;
      written.both += error.message;
    });
    child.once('close', (code, signal) => {
      forget?.();
      ended.abort();
      resolve({ code, signal, stdout: written.stdout, stderr: written.stderr });
    });
  });

  /** Like `waitFor`, but fails at once, with the program's output, if it exits first. */
  async function waitUntil<T>(condition: () => T | Promise<T>, what = 'readiness') {
    try {
      return await waitFor(condition, { what, signal: ended.signal });
    } catch (cause) {
      const state = ended.signal.aborted ? `exited (${child.exitCode ?? child.signalCode})` : 'timed out';
      throw new Error(`${basename(program)} ${state} before ${what}:\n${written.both.slice(-4000)}`, { cause });
    }
  }

  async function end(signal: NodeJS.Signals) {
    child.kill(signal);
    child.kill('SIGCONT');
    const timer = setTimeout(() => child.kill('SIGKILL'), STOP_TIMEOUT);
    return exited.finally(() => clearTimeout(timer));
  }

  return {
    pid: child.pid as number,
    exited,
    stdout: () => written.stdout,
    stderr: () => written.stderr,
    /** Both streams, in the order they arrived. */
    output: () => written.both,
    signal: (signal: NodeJS.Signals) => void child.kill(signal),
    waitUntil,
    waitForOutput: (pattern: RegExp) => waitUntil(() => written.both.match(pattern), `printing ${pattern}`),
    stop: () => end(stopSignal),
    kill: () => end(killSignal),
  };
}

/** Starts a server, and waits until it has printed `readyOutput` and `ready` gives a truthy value. */
export async function startServer(program: string, args: string[], options: ServerOptions) {
  const server = startProcess(program, args, options);
  try {
    if (options.readyOutput) await server.waitForOutput(options.readyOutput);
    if (options.ready) await server.waitUntil(options.ready);
  } catch (error) {
    await server.kill();
    throw error;
  }
  return server;
}

/** Runs a program that must succeed, and returns what it printed. */
export async function runProgram(program: string, args: string[], options?: ProcessOptions): Promise<string> {
  const { code, signal, stdout, stderr } = await startProcess(program, args, options).exited;
  if (code !== 0) throw new Error(`${basename(program)} failed (${code ?? signal}):\n${stdout}${stderr}`);
  return stdout;
}
