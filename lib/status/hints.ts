import { entryNamed } from '../config/patterns.js';
import type { Config } from '../config/pipeline.js';
import type { Step } from '../support/text.js';

/** The commands that need more than the database. */
const NEED_SETTINGS = ['doctor', 'reconcile', 'backfill', 'check', 'drill'];

const needsSettings = ({ args: [command = '', flag] }: Step) => NEED_SETTINGS.includes(command) && flag !== '--cancel';

/** A step's command, with only the flags that change what it does. */
function shortName({ args: [command, ...flags] }: Step): string {
  const isResume = command === 'backfill' && flags[0] === '--resume';
  const kept = isResume ? flags.slice(0, 2) : flags.filter((flag) => flag === '--full' || flag === '--force');
  return [command, ...kept].join(' ');
}

/**
 * The steps that work when they are pasted where this configuration is in force. The others are only named, in a
 * sentence that starts with a space, or is empty.
 */
export function pasteable(
  steps: readonly Step[],
  config: Config,
  pipeline: string,
): { next: Step[]; elsewhere: string } {
  if (entryNamed(config.pipelines, pipeline)?.endpoint) return { next: [...steps], elsewhere: '' };
  const commands = steps.filter(needsSettings).map((step) => `"${shortName(step)}"`);
  return {
    next: steps.filter((step) => !needsSettings(step)),
    elsewhere: commands.length > 0 ? ` Where the job's settings are, run ${commands.join(' or ')}.` : '',
  };
}
