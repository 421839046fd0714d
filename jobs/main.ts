#!/usr/bin/env node
import { CommanderError } from 'commander';
import { describeError, errorCode, Failure } from '../lib/support/errors.js';
import { printError } from './cli/output.js';
import { program } from './cli/program.js';

// Node 20 has no `navigator`. Without it, `pg` loads all of `fetch` to detect its runtime, which takes a tenth of a
// small run's time.
if (!('navigator' in globalThis)) Object.assign(globalThis, { navigator: { userAgent: 'Node.js' } });

// EPIPE means that a reader such as `head` has closed the pipe, which is not a failure.
process.stdout.on('error', (error) => process.exit(errorCode(error) === 'EPIPE' ? (process.exitCode ?? 0) : 1));

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else {
    printError(describeError(error));
    process.exitCode = error instanceof Failure ? error.exitCode : 1;
  }
}
