import { count, grouped, NAMES_SHOWN } from '../support/text.js';
import { REPORT_LABELS, type Report } from './report.js';

// Sums up the reports of several pipelines.

const WORST_FIRST = ['broken', 'unproven', 'kept'] as const;
const TOTALS = ['losses', 'repaired', 'open', 'breaches', 'overdue', 'inDoubt', 'announcements'] as const;

export type Estate = ReturnType<typeof sumUp>;

/** `neverRun` is how many more pipelines are configured, which prove nothing. */
export function sumUp(reports: readonly Report[], neverRun: number) {
  const withVerdict = (wanted: Report['verdict']) => reports.filter(({ verdict }) => verdict === wanted);
  const pipelines = {
    broken: withVerdict('broken').length,
    unproven: withVerdict('unproven').length + neverRun,
    kept: withVerdict('kept').length,
  };
  const totals = Object.fromEntries(
    TOTALS.map((name) => [name, reports.reduce((sum, report) => sum + report[name], 0)]),
  );
  const failing = [...withVerdict('broken'), ...withVerdict('unproven')];
  return {
    verdict: WORST_FIRST.find((verdict) => pipelines[verdict] > 0) ?? 'unproven',
    pipelines,
    totals: totals as Record<(typeof TOTALS)[number], number>,
    /** The reports to show in full: those that did not keep the promise, or the only one. */
    shown: reports.length + neverRun === 1 ? [...reports] : failing.slice(0, NAMES_SHOWN),
    /** The others that did not keep it. */
    onlyNamed: failing.slice(NAMES_SHOWN).map(({ pipeline }) => pipeline),
  };
}

export function estateHeadline({ verdict, pipelines }: Estate): string {
  const all = pipelines.broken + pipelines.unproven + pipelines.kept;
  const label = REPORT_LABELS[verdict].replace('p', 'P');
  return `${label} in ${pipelines[verdict] === all ? 'all' : `${grouped(pipelines[verdict])} of`} ${count(all, 'pipeline')}`;
}

/** Labels and values. */
export function estateFacts({ pipelines, totals }: Estate): [string, string][] {
  const { losses, repaired, open, breaches, overdue, inDoubt, announcements } = totals;
  const more = Object.entries({
    announcements,
    'found late': breaches,
    'unsent too long': overdue,
    'perhaps late': inDoubt,
  });
  return [
    [
      'pipelines',
      `${grouped(pipelines.kept)} kept, ${grouped(pipelines.broken)} broken, ${grouped(pipelines.unproven)} not proven`,
    ],
    [
      'losses',
      losses > 0 ? `${grouped(losses)}: ${grouped(repaired)} repaired, ${grouped(open)} open` : 'none on record',
    ],
    ...more.flatMap(([label, amount]): [string, string][] => (amount > 0 ? [[label, grouped(amount)]] : [])),
  ];
}
