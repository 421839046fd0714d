import { closest, distance } from 'fastest-levenshtein';
import { UsageError } from '../support/errors.js';
import { readTextFile } from '../support/text-file.js';
import { PIPELINE_SETTINGS, PROCESS_SETTINGS, type Setting } from './settings.js';

/** The known name that a misspelt one most likely meant. */
export function nearest(name: string, known: readonly string[]): string | undefined {
  const fold = (text: string) => text.toLowerCase().replace(/[-_]/g, '');
  const folded = known.map(fold);
  const best = closest(fold(name), folded);
  return best && distance(fold(name), best) <= Math.max(2, name.length / 4) ? known[folded.indexOf(best)] : undefined;
}

/** Raw values by setting name, each with where the user wrote it. */
export type Layer = Record<string, { raw: unknown; from: string }>;

export const ALL_SETTINGS: Record<string, Setting> = { ...PROCESS_SETTINGS, ...PIPELINE_SETTINGS };

const NAMES = Object.entries(ALL_SETTINGS).flatMap(([name, { secret }]) => (secret ? [name, `${name}File`] : [name]));

export function variableOf(name: string): string {
  return `RECONCILER_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
}

const VARIABLES = new Map<string, string>(NAMES.map((name) => [variableOf(name), name]));
for (const [name, { alias, secret }] of Object.entries(ALL_SETTINGS)) {
  if (alias) VARIABLES.set(alias, name);
  if (alias && secret) VARIABLES.set(`${alias}_FILE`, `${name}File`);
}

export const CONFIG_VARIABLE = 'RECONCILER_CONFIG';

/** Kubernetes adds these to every pod, for a Service whose name starts with "reconciler". */
const SERVICE_LINK = /_(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_\w+)$/;

function unknownSetting(name: string, from: string, known: readonly string[]): UsageError {
  const suggestion = nearest(name, known);
  const remedy = suggestion ? `did you mean ${suggestion}?` : 'docs/reference/configuration.md lists the settings';
  return new UsageError(`unknown setting ${name} in ${from}: ${remedy}`);
}

/** A secret that was made with `echo`, or as a YAML block, ends in a line break that is no part of it. */
const withoutLineEnd = (text: string) => text.replace(/[\r\n]+$/, '');

/** Refuses a secret that is only a line break. Treating it as unset would silently turn off the check of a token. */
function typedSecret(text: string, from: string): string {
  const secret = withoutLineEnd(text);
  if (text && !secret) throw new UsageError(`${from} holds only a line break: put the secret in it`);
  return secret;
}

/** The AWS SDK reads these from the environment itself, so they are mended in place. */
export function trimAwsCredentials(env: NodeJS.ProcessEnv): void {
  for (const name of ['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY', 'AWS_SESSION_TOKEN']) {
    if (env[name]) env[name] = withoutLineEnd(env[name]);
  }
}

async function toLayer(entries: { name: string; raw: unknown; from: string }[]): Promise<Layer> {
  const layer: Layer = {};
  for (const { name, raw, from } of entries) {
    const fromFile = !Object.hasOwn(ALL_SETTINGS, name);
    const setting = fromFile ? name.replace(/File$/, '') : name;
    const earlier = layer[setting];
    if (earlier) throw new UsageError(`${earlier.from} and ${from} both set ${setting}: keep one`);
    const given = ALL_SETTINGS[setting]?.secret && typeof raw === 'string' ? typedSecret(raw, from) : raw;
    layer[setting] = { raw: fromFile ? await readSecret(String(given), from) : given, from };
  }
  return layer;
}

async function readSecret(path: string, from: string): Promise<string> {
  const secret = await readTextFile(path).catch((error: Error) => {
    throw new UsageError(`${from}: ${error.message}`);
  });
  if (secret.trim() === '') throw new UsageError(`${from}: ${path} is empty; put the secret in it`);
  return secret.trim();
}

/** An empty variable counts as unset, as templated manifests leave them. */
export function environmentLayer(env: NodeJS.ProcessEnv): Promise<Layer> {
  const entries = [];
  for (const [variable, raw] of Object.entries(env)) {
    const name = VARIABLES.get(variable);
    if (name && raw) entries.push({ name, raw, from: variable });
    if (name || variable === CONFIG_VARIABLE || SERVICE_LINK.test(variable)) continue;
    if (variable.startsWith('RECONCILER_')) throw unknownSetting(variable, 'the environment', [...VARIABLES.keys()]);
  }
  return toLayer(entries);
}

/** Settings by name: from the file, from flags, or from a caller of the library. */
export function mappingLayer(
  mapping: Record<string, unknown>,
  place: string,
  alsoKnown: string[] = [],
): Promise<Layer> {
  const entries = Object.entries(mapping).filter(([name, raw]) => raw !== undefined && !alsoKnown.includes(name));
  for (const [name] of entries) {
    if (!NAMES.includes(name)) throw unknownSetting(name, place, [...NAMES, ...alsoKnown]);
  }
  return toLayer(
    entries.map(([name, raw]) => ({
      name,
      raw: typeof raw === 'number' || typeof raw === 'boolean' ? String(raw) : raw,
      from: `${name} in ${place}`,
    })),
  );
}
