import { userInfo } from 'node:os';
import { chooseNames, meansSeveral } from '../../lib/config/choose.js';
import { ALL_SETTINGS, trimAwsCredentials } from '../../lib/config/layers.js';
import { allPipelines, loadConfig, onePipeline } from '../../lib/config/load.js';
import { isPipeline } from '../../lib/config/patterns.js';
import type { Config, Configured, Pipeline } from '../../lib/config/pipeline.js';
import { httpUrl } from '../../lib/config/values.js';
import type { Database } from '../../lib/db/database.js';
import { ensureSchema } from '../../lib/db/migrations.js';
import type { Operator } from '../../lib/db/operator-actions.js';
import { withRegisteredMembers } from '../../lib/db/patterns.js';
import { findPipeline, type PipelineState, registerPipeline } from '../../lib/db/pipelines.js';
import { registeredPipelines } from '../../lib/pipelines/visible.js';
import { controllerUnder } from '../../lib/support/concurrency.js';
import { Stopped, UsageError } from '../../lib/support/errors.js';
import type { FormatCommand } from '../../lib/support/text.js';
import { commandLine, type Step, someNames } from '../../lib/support/text.js';

/** The flags that every command has. */
export interface CommonOptions {
  config?: string;
  pipeline?: string[];
  set?: string[];
  json?: boolean;
}

function settingsIn(set: readonly string[]): Record<string, string> {
  const settings = new Map<string, string>();
  for (const pair of set) {
    const at = pair.indexOf('=');
    if (at < 1) throw new UsageError('--set takes NAME=VALUE, such as --set maxInterval=15m');
    const [name, value] = [pair.slice(0, at), pair.slice(at + 1)];
    if ((settings.get(name) ?? value) !== value) throw new UsageError(`--set gives ${name} two values: keep one`);
    settings.set(name, value);
  }
  return Object.fromEntries(settings);
}

/** `more` holds the settings that come from the command's own flags, such as --grace. */
function load(
  usesSink: boolean,
  { config, pipeline, set = [] }: CommonOptions,
  more: Record<string, unknown> = {},
): Promise<Config> {
  const given = Object.entries(more).filter(([, value]) => value !== undefined);
  const overrides = { ...settingsIn(set), ...Object.fromEntries(given) };
  trimAwsCredentials(process.env);
  return loadConfig({ file: config, env: process.env, overrides, pipeline, usesSink });
}

/** For a command that does not use the sink, and so may run without its secrets. */
export const configOf = load.bind(null, false);

/** For a command that sends to the sink, reads it or tests it. */
export const configWithSink = load.bind(null, true);

export interface OperatorOptions {
  by?: string;
  reason?: string;
}

function loginName(): string {
  try {
    return process.env.SUDO_USER ?? userInfo().username;
  } catch {
    // A container's user may have no name.
    return `uid ${process.getuid?.()}`;
  }
}

export function operatorOf({ by, reason }: OperatorOptions): Operator {
  if (reason?.trim() === '') throw new UsageError('--reason is empty: say why');
  return { actor: by || loginName(), reason };
}

/** Aborts on the first SIGTERM or Ctrl-C, so that the work in flight can be committed. A second one kills. */
export function stopSignal(): AbortSignal {
  const controller = controllerUnder();
  const stop = () => {
    process.off('SIGTERM', stop).off('SIGINT', stop);
    controller.abort(new Stopped('stopped by a signal before it was done: run it again'));
  };
  process.on('SIGTERM', stop).on('SIGINT', stop);
  return controller.signal;
}

/** The value of a flag that takes an id or a count. */
export function wholeNumber(text: string, flag: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new UsageError(`${flag} is ${JSON.stringify(text)}: expected a whole number above zero`);
}

/** The pipelines that an operator's action applies to: the only one, or the chosen. It needs no setting but DATABASE_URL. */
export async function targetPipelines(db: Database, config: Config): Promise<{ id: number; name: string }[]> {
  await ensureSchema(db, config);
  if (config.pipelines.length === 0) {
    const names = (await registeredPipelines(db, config)).map(({ pipeline }) => pipeline);
    if (names.length > 1 && !config.chosen)
      throw new UsageError(
        `there are several pipelines: choose among ${someNames(names)} with --pipeline, or all with --pipeline '*'`,
      );
    return Promise.all(names.map(async (name) => (await findPipeline(db, { name })) as PipelineState));
  }
  const pipelines = actedOn(config, await withRegisteredMembers(db, config.pipelines));
  const known = await Promise.all(pipelines.map((pipeline) => findPipeline(db, pipeline)));
  // Any name fits a pattern, so a mistyped name shows only by its absence from the database.
  const mistyped = meansSeveral(config.chosen) && pipelines.find(({ pattern }, index) => pattern && !known[index]);
  if (mistyped) throw new UsageError(`pipeline ${mistyped.name} has never run: check its name`);
  const targets = [];
  for (const [index, pipeline] of pipelines.entries())
    targets.push(known[index] ?? { id: await registerPipeline(db, pipeline), name: pipeline.name });
  return targets;
}

/** Several pipelines are changed at once only if `--pipeline` says so. `members` are the entries with their patterns expanded. */
function actedOn(config: Config, members: Configured[]): Pipeline[] {
  if (!meansSeveral(config.chosen)) return [onePipeline({ ...config, pipelines: members })];
  const pipelines = members.filter(isPipeline);
  chooseNames(
    config.chosen,
    pipelines.map(({ name }) => name),
  );
  return pipelines;
}

/** Like `actedOn`, for a command that asks the store which buckets a pattern has. */
export async function actedOnInStore(config: Config): Promise<Pipeline[]> {
  const { pipelines, chosen } = config;
  const { listMembers } = await import('../../lib/pipelines/discover.js');
  return actedOn(config, meansSeveral(chosen) ? await listMembers(allPipelines(config)) : pipelines);
}

/** The JSON of one pipeline stands alone, unless `--pipeline` could have meant several. */
export const resultOf = ({ pipeline }: CommonOptions, results: object[]) =>
  meansSeveral(pipeline) ? { pipelines: results } : results[0];

/**
 * Strips the user, password and query. Requests to stores, queues and streams are signed with keys, so the URL still
 * works. `publicUrl` is not used because it would percent-encode `{bucket}`.
 */
const withoutCredentials = (url: string) => url.replace(/[?#].*/s, '').replace(/(?<=:\/\/)[/\\]*[^/\\]*@/, '');

/** A command for the user to run next, with the flags that configured this one. A credential is never repeated. */
export function nextCommand({ config, set = [] }: CommonOptions, args: readonly string[]): string {
  const flags = Object.entries(settingsIn(set)).flatMap(([name, value]) => {
    const setting = ALL_SETTINGS[name];
    if (setting?.secret) return [];
    return ['--set', `${name}=${setting?.value === httpUrl ? withoutCredentials(value) : value}`];
  });
  return commandLine(args, [...(config ? ['--config', config] : []), ...flags]);
}

export const commandFormat =
  (options: CommonOptions): FormatCommand =>
  (args) =>
    nextCommand(options, args);

/** Each command has a line of its own, so that it can be copied whole. */
export function stepLines(options: CommonOptions, steps: readonly Step[], indent = '  '): string[] {
  return steps.flatMap(({ purpose, args }) => [`${indent}# ${purpose}`, indent + nextCommand(options, args)]);
}

export function stepsAsJson(options: CommonOptions, steps: readonly Step[]): { purpose: string; command: string }[] {
  return steps.map(({ purpose, args }) => ({ purpose, command: nextCommand(options, args) }));
}
