import { UsageError } from '../support/errors.js';
import { someNames } from '../support/text.js';
import { chooseEntries } from './choose.js';
import { ALL_SETTINGS, CONFIG_VARIABLE, environmentLayer, type Layer, mappingLayer, variableOf } from './layers.js';
import { splitPrefix } from './layout.js';
import { BUCKET, bucketsOf, isPattern, MAY_NAME_BUCKET, placesOf, type Template, toConfigured } from './patterns.js';
import type { Config, Configured, Pipeline } from './pipeline.js';
import { checkTemplate, refuseSinkAsFeed } from './rules.js';
import {
  COMMON_SETTINGS,
  PIPELINE_SETTINGS,
  PLACE_SETTINGS,
  PROCESS_SETTINGS,
  type Setting,
  type ValuesOf,
} from './settings.js';

interface ConfigSources {
  /** Path of a YAML file. */
  file?: string;
  env?: NodeJS.ProcessEnv;
  /** Settings that beat the environment and the file. */
  overrides?: Record<string, unknown>;
  /** Keep only the pipelines of these names, which may hold `*`. */
  pipeline?: string | string[];
  /** If false, the sink's settings may be incomplete. */
  usesSink?: boolean;
}

/** Overriding one of these for all pipelines would silently point them at the same objects or the same destination. */
const IDENTIFYING = ['bucket', 'prefix', 'name', ...MAY_NAME_BUCKET];

/** Flags beat the environment, which beats a pipeline's entry in the file, which beats the file's top level. */
export async function loadConfig(sources: ConfigSources): Promise<Config> {
  const { file, env = {}, overrides = {}, pipeline, usesSink = true } = sources;
  const path = file ?? env[CONFIG_VARIABLE];
  const { top, entries } = path ? await fileLayers(path) : { top: {}, entries: [] };
  const above = { ...(await environmentLayer(env)), ...(await mappingLayer(overrides, 'the options')) };
  const shared: Layer = { ...top, ...above };

  for (const name of IDENTIFYING) {
    if (above[name] && entries.length > 1 && entries.some((entry) => entry[name])) {
      throw new UsageError(`${above[name].from} would replace ${name} in every pipeline of ${path}: unset it`);
    }
  }
  // Checked even without a pipeline, so that no wrong value passes in silence.
  const { bucket } = resolve(PIPELINE_SETTINGS, shared);
  const layers = entries.length > 0 ? entries.map((entry) => ({ ...top, ...entry, ...above })) : bucket ? [shared] : [];
  const configured = toEntries(layers, usesSink);
  requireUniqueNames(configured);
  const chosen = pipeline === undefined ? undefined : [...new Set([pipeline].flat())];
  return { ...resolve(PROCESS_SETTINGS, shared), configured, chosen, pipelines: chooseEntries(chosen, configured) };
}

async function fileLayers(path: string): Promise<{ top: Layer; entries: Layer[] }> {
  const { isMapping, readYamlFile } = await import('./yaml-file.js');
  const content = await readYamlFile(path);
  const { pipelines = [] } = content;
  if (!Array.isArray(pipelines) || !pipelines.every(isMapping)) {
    throw new UsageError(`pipelines in ${path} must be a list, each entry like "- bucket: uploads"`);
  }
  const top = await mappingLayer(content, path, ['pipelines']);
  const entries = [];
  for (const [index, entry] of pipelines.entries()) {
    const layer = await mappingLayer(entry, `pipeline ${index + 1} of ${path}`);
    const misplaced = Object.keys(layer).find((name) => name in PROCESS_SETTINGS);
    if (misplaced) throw new UsageError(`${layer[misplaced]?.from} applies to all pipelines: move it to the top level`);
    entries.push(layer);
  }
  return { top, entries };
}

function resolve<T extends Record<string, Setting>>(table: T, layer: Layer): ValuesOf<T> {
  const values: Record<string, unknown> = {};
  for (const [name, setting] of Object.entries(table)) {
    const raw = layer[name]?.raw ?? setting.default;
    if (raw === undefined) continue;
    const result = setting.value.safeParse(raw);
    if (!result.success) {
      // A mistyped URL may hold a password.
      const shown = setting.secret || String(raw).includes('@') ? 'not valid' : JSON.stringify(raw);
      throw new UsageError(`${layer[name]?.from} is ${shown}: ${result.error.issues[0]?.message}`);
    }
    values[name] = result.data;
  }
  return values as ValuesOf<T>;
}

function toTemplate(layer: Layer, index: number): Template {
  const { bucket, ...values } = resolve(COMMON_SETTINGS, layer);
  const place = resolve(PLACE_SETTINGS, layer);
  const form = values.envelope !== 'none' && ({ dialect: 'aws' } as const);
  const feed = values.feed ?? (place.feedQuery ? 'table' : place.feedQueueUrl ? 'queue' : 'push');
  // Without events, none can be on its way, and a replica is a write like any other.
  const withoutEvents = feed === 'none' && { grace: 0, replicas: values.replicas ?? 'emit' };
  return {
    bucket: required(bucket, 'bucket', values.name ?? String(index + 1)),
    common: {
      ...form,
      ...values,
      ...splitPrefix(values.prefix),
      ...withoutEvents,
      removalGrace: values.grace,
      name: values.name ?? BUCKET,
      isModeSet: layer.mode !== undefined,
      feed,
    },
    place,
    database: resolve(PROCESS_SETTINGS, layer),
  };
}

function toEntries(layers: Layer[], usesSink: boolean): Configured[] {
  const templates = layers.map(toTemplate);
  for (const template of templates) checkTemplate(template, usesSink);
  const entries = toConfigured(templates);
  for (const entry of entries) {
    const { feedSource } = placesOf(entry);
    if (feedSource?.kind === 'sqs') refuseSinkAsFeed(feedSource.url, 'feedQueueUrl', entries, bucketsOf(entry));
  }
  return entries;
}

function requireUniqueNames(pipelines: Configured[]): void {
  const names = pipelines.map(({ name }) => name);
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new UsageError(`two pipelines are named ${repeated}: give each its own name`);
}

/** A setting that only some commands need is demanded where it is used. */
export function required<T>(value: T | undefined, name: string, pipeline?: string): T {
  if (value !== undefined) return value;
  const variable = ALL_SETTINGS[name]?.alias ?? variableOf(name);
  const subject = pipeline ? `pipeline ${pipeline} has no ${name}` : `no ${name} is configured`;
  throw new UsageError(`${subject}: set ${variable}, or ${name} in the --config file`);
}

/** The configured pipelines, of which there must be at least one. */
export function allPipelines(config: Config): Configured[] {
  required(config.pipelines[0], 'bucket');
  return config.pipelines;
}

/** The pipeline of a command that works on exactly one. */
export function onePipeline(config: Config): Pipeline {
  const only = required(config.pipelines[0], 'bucket');
  if (config.pipelines.length > 1 || isPattern(only)) {
    const names = someNames(config.pipelines.map(({ name }) => name));
    throw new UsageError(
      `several pipelines are configured: choose among ${names} with --pipeline, or all with --pipeline '*'`,
    );
  }
  return only;
}
