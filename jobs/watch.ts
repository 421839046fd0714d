import { parseAddress } from '../lib/support/http-server.js';
import { runWatch } from '../lib/tasks/watch/watch.js';
import { type CommonOptions, configWithSink, stopSignal } from './cli/context.js';

export default async function watch(options: CommonOptions & { listen: string; grace?: string }): Promise<void> {
  await runWatch(await configWithSink(options, { grace: options.grace }), parseAddress(options.listen), stopSignal());
}
