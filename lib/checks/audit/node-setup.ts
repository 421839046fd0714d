import type { McConfig } from './mc-config.js';
import type { Setup } from './releases.js';

export const DEFAULT_TARGET = '_';

const SYNC_VARIABLE = 'MINIO_API_SYNC_EVENTS';
const ON = /^(1|t|true|on|enabled)$/i;

function targetVariable(key: string, target: string): string {
  return `MINIO_NOTIFY_WEBHOOK_${key.toUpperCase()}${target === DEFAULT_TARGET ? '' : `_${target}`}`;
}

/**
 * Resolves one node's settings as MinIO does: its environment, then the stored configuration, then the default.
 * A value that is not in the environment may be stored, so without mc's output it is unknown.
 */
export function nodeSetup(
  target: string,
  environment: Record<string, string>,
  config: McConfig | undefined,
): Setup & { enabled?: boolean } {
  const stored = config?.stored.get(target === DEFAULT_TARGET ? 'notify_webhook' : `notify_webhook:${target}`);
  const resolve = (variable: string, otherwise: string | undefined) => {
    const value = environment[variable]?.trim() || otherwise;
    // MinIO fetches such a value from a server of its own.
    return value && /^env(\+tls)?:\/\//.test(value) ? undefined : value;
  };
  // mc prints every key of a stored target but `enable=on`, and no key of one that only the environment defines.
  const isStored = Object.values(stored ?? {}).some(Boolean);
  const setting = (key: string, whenStored: string | undefined, byDefault: string) =>
    resolve(targetVariable(key, target), stored && (isStored ? (stored[key] ?? whenStored) : byDefault));

  const enable = setting('enable', 'on', 'off');
  const limit = setting('queue_limit', undefined, '0');
  const sync = resolve(SYNC_VARIABLE, config?.stored.get('api')?.sync_events);
  return {
    enabled: enable === undefined ? undefined : ON.test(enable),
    // Unlike `enable`, only this one spelling turns it on.
    synchronous: sync === undefined ? undefined : sync === 'on',
    queueDir: setting('queue_dir', undefined, ''),
    queueLimit: limit && /^\d+$/.test(limit) ? Number(limit) : undefined,
  };
}

/** Whether mc's output can have come from a node with this environment. */
export function agreesWith(config: McConfig, target: string, environment: Record<string, string>): boolean {
  const variables = [
    SYNC_VARIABLE,
    ...['enable', 'queue_dir', 'queue_limit'].map((key) => targetVariable(key, target)),
  ];
  return variables.every((name) => !config.environment[name] || config.environment[name] === environment[name]?.trim());
}
