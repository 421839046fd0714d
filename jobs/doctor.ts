import type { Check } from '../lib/doctor/check.js';
import { examine } from '../lib/doctor/examine.js';
import { groupByCause, isFleet } from '../lib/status/fleet.js';
import { CHECK_FAILED } from '../lib/support/errors.js';
import { type CommonOptions, commandFormat, configWithSink } from './cli/context.js';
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
function sharedFindings(pipelines: Examined): string[][] {
  const concerns = Object.keys(CONCERNS).flatMap((wanted) =>
    pipelines.flatMap(({ pipeline, checks }) =>
      checks
        .filter(({ result }) => result === wanted)
        .map((check) => ({
          pipeline,
          causeId: JSON.stringify([check.name, check.result, check.causeId ?? check.detail]),
          text: lineOf(check),
        })),
    ),
  );
  return groupByCause(concerns).map((group) => [
    ...groupHeading(group.pipelines, pipelines.length),
    ...group.concerns.map(({ text }) => text),
  ]);
}

const asJson = (checks: Check[]) => checks.map(({ name, result, detail }) => ({ name, result, detail }));

export default async function doctor(options: CommonOptions): Promise<void> {
  const config = await configWithSink(options);
  const { checks, pipelines } = await examine(config, commandFormat(options));
  const all = [...checks, ...pipelines.flatMap((each) => each.checks)];
  const concerns = Object.entries(CONCERNS).flatMap(([result, label]) => {
    const names = new Set(all.filter((each) => each.result === result).map(({ name }) => name));
    return names.size > 0 ? { result, line: `${label}: ${[...names].join(', ')}.` } : [];
  });
  const result = concerns[0]?.result ?? 'pass';
  const postgres = ['Postgres', ...checks.map(lineOf)];
  const lines = paragraphs([
    ...(isFleet(pipelines)
      ? [[tally(pipelines)], postgres, ...sharedFindings(pipelines)]
      : [postgres, ...pipelines.map((each) => [`Pipeline ${each.pipeline}`, ...each.checks.map(lineOf)])]),
    [...(result === 'fail' ? [] : ['No check failed.']), ...concerns.map(({ line }) => line)],
  ]);
  printResult(
    options,
    { result, checks: asJson(checks), pipelines: pipelines.map((each) => ({ ...each, checks: asJson(each.checks) })) },
    lines,
  );
  if (result === 'fail') process.exitCode = CHECK_FAILED;
}
