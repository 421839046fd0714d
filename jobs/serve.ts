import { resolve } from 'node:path';
import { CONFIG_VARIABLE } from '../lib/config/layers.js';
import { warnOfUnusedProxy } from '../lib/support/http-client.js';
import { parseAddress } from '../lib/support/http-server.js';
import { type CommonOptions, configOf, configWithSink, nextCommand, stopSignal } from './cli/context.js';

// The commands that listen until they are stopped. Each loads only its own server.

type Options = CommonOptions & { listen: string };

export async function relay(options: Options): Promise<void> {
  const { runRelay } = await import('../lib/feed/relay/relay-server.js');
  // Warn at start, because the relay may not open its sinks until the first event arrives.
  await warnOfUnusedProxy();
  await runRelay(await configWithSink(options), parseAddress(options.listen), stopSignal());
}

/**
 * Makes the path of the configuration explicit and absolute, because the page's commands are pasted into a shell with
 * another directory and environment.
 */
function flagsForReaders({ config = process.env[CONFIG_VARIABLE], set = [] }: Options): CommonOptions {
  return { ...(config && { config: resolve(config) }), set };
}

export async function monitor(options: Options): Promise<void> {
  const { runMonitor } = await import('../lib/web/server.js');
  const source = {
    config: await configOf(options),
    formatCommand: (args: readonly string[]) => nextCommand(flagsForReaders(options), args),
  };
  await runMonitor(source, parseAddress(options.listen), stopSignal());
}
