import { stripVTControlCharacters } from 'node:util';
import * as z from 'zod';
import { UsageError } from '../../support/errors.js';
import { inputName, readTextFile } from '../../support/text-file.js';

/** The output of `mc admin config get` (or `export`), for any number of subsystems. */
export interface McConfig {
  /** Stored settings by subsystem and target, such as `api` or `notify_webhook:relay`. */
  stored: Map<string, Record<string, string>>;
  /** The environment variables that override stored settings, on the node that answered mc. */
  environment: Record<string, string>;
}

const jsonReply = z.object({
  config: z.array(
    z.object({
      subSystem: z.string(),
      target: z.string().optional(),
      kv: z
        .array(
          z.object({
            key: z.string(),
            value: z.string(),
            envOverride: z.object({ name: z.string(), value: z.string() }).optional(),
          }),
        )
        .nullable(),
    }),
  ),
});

const OVERRIDE = /^#\s*(MINIO_[^\s=]+)=(.*)$/;
// `export` comments out a target that is off.
const SUBSYSTEM = /^(?:#\s*)?(api|notify_webhook(?::\S+)?)((?:\s+\w+=.*)?)$/;
/**
 * Matches a one-line document, or an indented one up to its unindented closing brace. Other lines, such as a pasted
 * shell prompt, are skipped.
 */
const JSON_DOCUMENT = /^\{(?:.+|(?:\n[ \t].*)*\n\})/gm;
const PAIR = /\s(\w+)=(?:"([^"]*)"|(\S*))/g;

type Keep = (name: string, settings: Record<string, string>) => void;

function readLines(text: string, config: McConfig, keep: Keep): void {
  for (const line of text.split('\n').map((each) => each.trim())) {
    const [, variable, value = ''] = OVERRIDE.exec(line) ?? [];
    if (variable) config.environment[variable] = value;
    const [, name, pairs = ''] = SUBSYSTEM.exec(line) ?? [];
    if (!name) continue;
    keep(name, Object.fromEntries([...pairs.matchAll(PAIR)].map(([, key, quoted, bare]) => [key, quoted ?? bare])));
  }
}

/** `--json` prints one document a call: on one line into a pipe, indented on a terminal. */
function readDocuments(text: string, config: McConfig, keep: Keep): void {
  for (const document of text.match(JSON_DOCUMENT) ?? []) {
    for (const { subSystem, target, kv } of jsonReply.parse(JSON.parse(document)).config) {
      const pairs = kv ?? [];
      for (const { envOverride } of pairs) if (envOverride) config.environment[envOverride.name] = envOverride.value;
      keep(
        target ? `${subSystem}:${target}` : subSystem,
        Object.fromEntries(pairs.map(({ key, value }) => [key, value])),
      );
    }
  }
}

/** No error quotes the file, since an export holds secrets. */
export async function readMcConfig(path: string): Promise<McConfig> {
  const text = stripVTControlCharacters(await readTextFile(path))
    .replace(/\r\n?/g, '\n')
    // Files joined with `cat` keep their byte order marks.
    .replaceAll('\uFEFF', '')
    .trim();
  const source = inputName(path);
  const remedy = 'give the output of mc admin config get ALIAS notify_webhook; mc admin config get ALIAS api';
  const config: McConfig = { stored: new Map(), environment: {} };
  const keep: Keep = (name, settings) => {
    const earlier = config.stored.get(name);
    if (earlier && JSON.stringify(earlier) !== JSON.stringify(settings)) {
      throw new UsageError(`${source} holds ${name} twice, with different settings: keep only the latest output`);
    }
    config.stored.set(name, settings);
  };
  try {
    const isJson = /^\{/m.test(text);
    if (isJson) readDocuments(text, config, keep);
    else readLines(text, config, keep);
  } catch (error) {
    throw error instanceof UsageError
      ? error
      : new UsageError(`${source} has JSON that is not mc's settings: ${remedy}`);
  }
  if (![...config.stored.keys()].some((name) => SUBSYSTEM.test(name))) {
    throw new UsageError(`${source} holds no notify_webhook or api settings: ${remedy}`);
  }
  return config;
}
