import type { RunOptions, RunSummary } from './tasks/reconcile/summary.js';

export { recordDelivery } from './db/record-delivery.js';
export { parseNotification } from './messages/parse.js';
export type { ObjectEvent } from './model/types.js';
export type { RunSummary };

export interface ReconcileOptions extends RunOptions {
  /** Path of a YAML file. */
  config?: string;
  /** Settings by name, spelt as in that file. They beat the environment, which beats the file. */
  settings?: Record<string, string | number | boolean | string[]>;
  /** Only the pipelines of these names, which may hold `*`. */
  pipeline?: string | string[];
}

/** What `bucket-reconciler reconcile` does. It resolves even when a pipeline failed: look at each summary's `ok`. */
export async function reconcile({
  config,
  settings,
  pipeline,
  ...options
}: ReconcileOptions = {}): Promise<RunSummary[]> {
  // Loaded here, so that a consumer that only records pays for none of it.
  const [{ loadConfig }, { reconcileAll }, { summaryOf }] = await Promise.all([
    import('./config/load.js'),
    import('./tasks/reconcile/reconcile.js'),
    import('./tasks/reconcile/summary.js'),
  ]);
  const loaded = await loadConfig({ file: config, env: process.env, overrides: settings, pipeline });
  return (await reconcileAll(loaded, options)).map(summaryOf);
}
