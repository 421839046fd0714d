import { foldersOf } from '../../model/keys.js';

// Where and when findings cluster, which often tells their cause.

const SHOWN = 3;
const DEEPEST = 5;
/** A level with more folders than this is no cluster. */
const MOST_FOLDERS = 10_000;
/** A level is shown if its largest folders hold this share of the findings. */
const ENOUGH = 0.8;
const SHORTEST_LULL_MS = 600_000;

export interface Place {
  /** Empty for the top of the bucket. */
  folder: string;
  findings: number;
}

export interface Burst {
  from: number;
  to: number;
  findings: number;
}

const largest = <Item extends { findings: number }>(items: Item[]) =>
  items.sort((a, b) => b.findings - a.findings).slice(0, SHOWN);

export class Clusters {
  /** For each depth, the findings of each folder. */
  readonly #levels = Array.from({ length: DEEPEST }, () => new Map<string, number>());
  readonly #times: number[] = [];
  #total = 0;

  add(key: string, time: number | null): void {
    const folders = foldersOf(key);
    for (const [depth, level] of this.#levels.entries()) {
      const folder = folders[depth] ?? folders.at(-1) ?? '';
      const before = level.get(folder);
      // A parsed key is a view of its page's XML, which it would keep in memory.
      if (before || level.size < MOST_FOLDERS) level.set(before ? folder : structuredClone(folder), (before ?? 0) + 1);
    }
    if (time !== null) this.#times.push(time);
    this.#total++;
  }

  /** The largest folders of the deepest level that still has most findings in a few. */
  places(): Place[] {
    const levels = this.#levels.map((level) => largest([...level].map(([folder, findings]) => ({ folder, findings }))));
    const holdsMost = (places: Place[]) =>
      places.reduce((sum, { findings }) => sum + findings, 0) >= ENOUGH * this.#total;
    return levels.findLast(holdsMost) ?? (levels[0] as Place[]);
  }

  /** The largest bursts of findings, where a burst ends at a long pause between the findings' times. */
  bursts(): Burst[] {
    const times = Float64Array.from(this.#times).sort();
    const steps = times
      .slice(1)
      .map((time, at) => time - (times[at] as number))
      .sort();
    const whole = (times.at(-1) ?? 0) - (times[0] ?? 0);
    const usual = steps[(steps.length - 1) >> 1] ?? 0;
    const lull = Math.max(SHORTEST_LULL_MS, whole / 20, 5 * usual);
    const bursts: Burst[] = [];
    for (const time of times) {
      const last = bursts.at(-1);
      if (last && time - last.to <= lull) Object.assign(last, { to: time, findings: last.findings + 1 });
      else bursts.push({ from: time, to: time, findings: 1 });
    }
    return largest(bursts);
  }
}
