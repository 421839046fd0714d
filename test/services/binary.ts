import { fileURLToPath } from 'node:url';
import { DUMMY_AWS_ENV } from './aws.js';
import { type ProcessOptions, startProcess, temporaryDirectory } from './process.js';

export { waitFor } from './wait.js';

export const BINARY = fileURLToPath(new URL('../../dist/jobs/main.js', import.meta.url));

type Options = Pick<ProcessOptions, 'env' | 'stdin' | 'cwd'>;

let emptyHome: string | undefined;

/** Starts the built binary. It inherits nothing but PATH; a variable given as `undefined` is left unset. */
export function start(args: string[], { env, ...options }: Options = {}) {
  emptyHome ??= temporaryDirectory('home');
  return startProcess(process.execPath, [BINARY, ...args], {
    ...options,
    env: { HOME: emptyHome, ...DUMMY_AWS_ENV, ...env },
  });
}

/** Runs the built binary to its end. */
export const run = (args: string[], options?: Options) => start(args, options).exited;
