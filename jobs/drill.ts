import { type DrillReport, drillAll } from '../lib/drill/drill.js';
import { formatDuration } from '../lib/support/duration.js';
import { CHECK_FAILED } from '../lib/support/errors.js';
import { count } from '../lib/support/text.js';
import { type CommonOptions, configOf, stopSignal } from './cli/context.js';
import { printError, printNote, printResult } from './cli/output.js';

function describe(report: DrillReport): string[] {
  const { pipeline, passed, failure, leftoversRemoved, retained } = report;
  if (!passed && !failure) return [];
  const after = (ms: number | null | undefined) => (typeof ms === 'number' ? `after ${formatDuration(ms)}` : 'no');
  return [
    `${pipeline}: drill ${passed ? 'passed' : `FAILED: ${failure}`}`,
    `  canary    ${report.key}`,
    `  found     ${after(report.detectionMs)}`,
    `  repaired  ${after(report.repairMs)}`,
    `  limit     ${formatDuration(report.maxIntervalMs)}`,
    ...(leftoversRemoved > 0 ? [`  Removed ${count(leftoversRemoved, 'leftover')} of earlier drills.`] : []),
    ...(retained > 0
      ? [`  Object lock retains ${count(retained, 'canary object')}, for a later drill to remove.`]
      : []),
  ];
}

export default async function drill(options: CommonOptions): Promise<void> {
  const signal = stopSignal();
  const reports = await drillAll(await configOf(options), {
    signal,
    onWaiting: ({ pipeline, key, maxIntervalMs }) =>
      printNote(`${pipeline}: wrote ${key}; waiting up to ${formatDuration(maxIntervalMs)} for the scheduled job`),
  });
  printResult(options, { pipelines: reports }, reports.flatMap(describe));
  for (const { pipeline, error } of reports) if (error) printError(`${pipeline}: ${error}`);
  if (reports.some(({ failure }) => failure)) process.exitCode = CHECK_FAILED;
  else if (reports.some(({ error }) => error)) process.exitCode = 1;
}
