import type { Command } from 'commander';

// The flags that several commands share.

export const JSON_FLAG = ['--json', 'print the result as JSON'] as const;
export const BY_FLAG = ['--by <name>', 'who acts, for the log; by default your login name'] as const;
export const REASON_FLAG = ['--reason <text>', 'why, for the log'] as const;
export const KEY_COLUMN_FLAG = [
  '--key-column <column>',
  'the name of the column that holds the keys, or its number from 1',
] as const;
export const KEYS_ENCODED_FLAG = ['--keys-encoded', 'the keys are URL-encoded, as in events and inventories'] as const;
export const ZONE_FLAG = ['--tz <zone>', 'the zone of times that have no offset', 'UTC'] as const;

/** Comma-separated, and may be repeated. */
export const asList = (text: string, earlier: string[] = []) => [
  ...earlier,
  ...text.split(',').map((item) => item.trim()),
];

export function withGapFilter(target: Command, states: string): Command {
  return target
    .option('--state <states>', states, asList)
    .option('--prefix <text>', 'only keys that start with this')
    .option('--from <time>', 'only writes from this time: 2026-03-10, "2026-03-10 14:00", 2h, yesterday')
    .option('--to <time>', 'only writes before this time')
    .option(...ZONE_FLAG)
    .hook(...ZONE_HOOK)
    .option('--breached', 'only losses within coverage that were found later than maxInterval')
    .option('--withheld <problem>', 'only gaps that wait because of this problem, as status names it')
    .option('--id <ids>', 'only these gaps', asList);
}

/**
 * Refuses flags before the subcommand's name. They would go to the parent command, and the action would then run
 * without its filter.
 */
export function refuseEarlyFlags(parent: Command, child: Command): void {
  const early = parent.options.find((option) => parent.getOptionValueSource(option.attributeName()) === 'cli');
  if (early) parent.error(`error: put ${early.long} after "${parent.name()} ${child.name()}"`);
}

/** A hook that refuses `flags` unless one of the `needed` flags is given too, since they would have no effect. */
export const refuseWithout =
  (flags: string[], ...needed: string[]) =>
  (own: Command, acting: Command) => {
    const isGiven = (name: string) => acting.getOptionValueSource(name) === 'cli';
    if (own !== acting || needed.some(isGiven)) return;
    const flag = flags.find(isGiven);
    if (flag) acting.error(`error: --${flag} has no effect without --${needed.join(' or --')}`);
  };

export const ZONE_HOOK = ['preAction', refuseWithout(['tz'], 'from', 'to')] as const;

/** Refuses a second value for any flag of these commands that takes only one. The first would be dropped in silence. */
export function refuseRepeatedFlags(command: Command): void {
  for (const option of command.options.filter(({ required, parseArg }) => required && !parseArg)) {
    let earlier: string | undefined;
    command.on(`option:${option.name()}`, (value: string) => {
      if (value !== (earlier ?? value)) command.error(`error: ${option.long} takes one value, but is given twice`);
      earlier = value;
    });
  }
  command.commands.forEach(refuseRepeatedFlags);
}
