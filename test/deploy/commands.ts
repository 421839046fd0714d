import type { Command } from 'commander';
import { program } from '../../jobs/cli/program.js';

const below = (parent: Command, path: string[]): { name: string; command: Command }[] =>
  parent.commands.flatMap((command) => {
    const own = [...path, command.name()];
    return [{ name: own.join(' '), command }, ...below(command, own)];
  });

/** Every command and subcommand, under its whole name, such as `gaps retry`. */
export const COMMANDS = below(program, []);

export const usageOf = ({ name, command }: (typeof COMMANDS)[number]) =>
  [name, ...command.registeredArguments.map((each) => (each.required ? `<${each.name()}>` : `[${each.name()}]`))].join(
    ' ',
  );
