import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import type { RunningProcess } from '../services/process.js';

export interface Measured {
  seconds: number;
  cpuSeconds: number;
  peakMiB: number;
  stdout: string;
}

/** One line of the report. A figure without a target has no verdict. */
export type Result = { work: string; figure: string; target?: string; met?: boolean };

/** With --tiny, each benchmark runs once on little data. That shows that it still works, and measures nothing. */
export const IS_TINY = process.argv.includes('--tiny');
export const sized = <T>(full: T, tiny: T) => (IS_TINY ? tiny : full);

export const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

export async function secondsOf(work: () => Promise<unknown>): Promise<{ seconds: number }> {
  const started = performance.now();
  await work();
  return { seconds: (performance.now() - started) / 1000 };
}

/** Of the child processes that have ended. The kernel counts in hundredths of a second. */
function childCpuSeconds(): number {
  const [user, system] = readFileSync('/proc/self/stat', 'utf8')
    .replace(/.*\) /, '')
    .split(' ')
    .slice(13, 15)
    .map(Number);
  return (user + system) / 100;
}

export const peakMiBOf = ({ pid }: RunningProcess) =>
  Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;

/** A whole process, from its start to its exit, which must be a success. */
export async function measure(launch: () => RunningProcess): Promise<Measured> {
  const [started, cpuBefore] = [performance.now(), childCpuSeconds()];
  const child = launch();
  let peakMiB = 0;
  const watch = setInterval(() => {
    try {
      peakMiB = peakMiBOf(child);
    } catch {
      // It has just ended.
    }
  }, 50);
  const { code, stdout, stderr } = await child.exited.finally(() => clearInterval(watch));
  assert.equal(code, 0, stderr);
  return { seconds: (performance.now() - started) / 1000, cpuSeconds: childCpuSeconds() - cpuBefore, peakMiB, stdout };
}

type Side = () => Promise<{ seconds: number; cpuSeconds?: number; peakMiB?: number }>;

/** Runs the two in turn, after a round that warms the caches. Gives median times, and the median of each round's ratio. */
export async function inPairs(ours: Side, peer: Side, rounds = ROUNDS) {
  const pairs = [];
  for (let round = 0; round <= sized(rounds, 0); round++) pairs.push([await ours(), await peer()]);
  if (!IS_TINY) pairs.shift();
  const ratios = pairs.map(([own, other]) => own.seconds / other.seconds);
  const [own, other] = [0, 1].map((side) => ({
    seconds: median(pairs.map((pair) => pair[side].seconds)),
    cpuSeconds: median(pairs.map((pair) => pair[side].cpuSeconds ?? 0)),
    peakMiB: Math.round(Math.max(...pairs.map((pair) => pair[side].peakMiB ?? 0))),
  }));
  const [ratio, least, most] = [median(ratios), Math.min(...ratios), Math.max(...ratios)];
  const times = `${own.seconds.toFixed(2)} s against ${other.seconds.toFixed(2)} s`;
  return { own, other, ratio, figure: `${ratio.toFixed(2)}× (${least.toFixed(2)} to ${most.toFixed(2)}): ${times}` };
}
