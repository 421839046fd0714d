import { bucketsOf } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import type { Check } from '../lib/doctor/check.js';
import { examine } from '../lib/doctor/examine.js';
import { groupByCause, isFleet } from '../lib/status/fleet.js';
import { completeCommands } from '../lib/status/problems.js';
import { CHECK_FAILED } from '../lib/support/errors.js';
import { type CommonOptions, configOf, nextCommand } from './cli/context.js';
import { groupHeading, paragraphs, printResult } from './cli/output.js';

/** The worst first. */
const CONCERNS = { fail: 'FAILED', unverified: 'Not verified', warn: 'Warnings' } as const;

type Examined = { pipeline: string; checks: Check[] }[];

const lineOf = ({ name, result, detail }: Check) =>
  `  ${(result === 'pass' ? result : result.toUpperCase()).padEnd(10)}  ${name.padEnd(18)}  ${detail}`;

function tally(pipelines: Examined): string {
  const has = (wanted: Check['result']) => (each: Examined[number]) =>
    each.checks.some(({ result }) => result === wanted);
  const others = pipelines.filter((each) => !has('fail')(each));
  const warned = others.filter(has('warn')).length;
  return `${pipelines.length} pipelines: ${pipelines.length - others.length} failed, ${warned} with warnings, ${others.length - warned} with neither`;
}

/** Leaves out the checks that passed. */
function sharedFindings(pipelines: Examined, config: Config): string[][] {
  const buckets = new Map(config.pipelines.map((entry) => [entry.name, bucketsOf(entry)]));
  const concerns = Object.keys(CONCERNS).flatMap((wanted) =>
    pipelines.flatMap(({ pipeline, checks }) =>
      checks
        .filter(({ result }) => result === wanted)
        .map((check) => ({ pipeline, bucket: buckets.get(pipeline), text: lineOf(check) })),
    ),
  );
  return groupByCause(concerns).map((group) => [
    ...groupHeading(group.pipelines, pipelines.length),
    ...group.concerns.map(({ text }) => text),
  ]);
}

export default async function doctor(options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  const { checks, pipelines } = await examine(config);
  const all = [...checks, ...pipelines.flatMap((each) => each.checks)];
  const concerns = Object.entries(CONCERNS).flatMap(([result, label]) => {
    const names = new Set(all.filter((each) => each.result === result).map(({ name }) => name));
    return names.size > 0 ? { result, line: `${label}: ${[...names].join(', ')}.` } : [];
  });
  const result = concerns[0]?.result ?? 'pass';
  const postgres = ['Postgres', ...checks.map(lineOf)];
  const lines = paragraphs([
    ...(isFleet(pipelines)
      ? [[tally(pipelines)], postgres, ...sharedFindings(pipelines, config)]
      : [postgres, ...pipelines.map((each) => [`Pipeline ${each.pipeline}`, ...each.checks.map(lineOf)])]),
    [...(result === 'fail' ? [] : ['No check failed.']), ...concerns.map(({ line }) => line)],
  ]);
  printResult(
    options,
    { result, checks, pipelines },
    lines.map((line) => completeCommands(line, (args) => nextCommand(options, args))),
  );
  if (result === 'fail') process.exitCode = CHECK_FAILED;
}
