import type { Pipeline } from '../config/pipeline.js';
import { describeFilter, globsOf } from '../model/filter.js';
import { describeRule, type RuleHistory } from '../model/rules.js';
import { currentRules, missesRule } from '../model/scope.js';
import { listPages } from '../store/list.js';
import type { Store } from '../store/store.js';
import { headOf } from '../support/glob.js';

// A filter that matches no key finds no gap, so the pipeline would look healthy for ever.

async function hasKeys(store: Store, prefix: string): Promise<boolean> {
  for await (const { writes } of listPages(store, { prefix }, 10)) if (writes.length > 0) return true;
  return false;
}

/** Guesses what a mistyped prefix was meant to be. Real keys can look like such a typo, so confirm it with the store. */
function respelt(prefix: string, bucket: string): { meant: string; slip: string } | undefined {
  const bare = prefix.trim().replace(/^\.?\/+/, '');
  if (bare === bucket || bare.startsWith(`${bucket}/`))
    return { meant: bare.slice(bucket.length + 1), slip: "starts with the bucket's name" };
  if (bare === prefix) return undefined;
  return { meant: bare, slip: prefix === prefix.trim() ? 'starts with a slash' : 'has a space at one end' };
}

/** Explains why the settings match no write that the bucket announces, if that looks like a mistake. Otherwise null. */
export async function findFilterMismatch(
  pipeline: Pipeline,
  store: Store,
  history: RuleHistory,
): Promise<string | null> {
  for (const [index, prefix] of [globsOf(pipeline).prefix, ...globsOf(pipeline).excluded].map(headOf).entries()) {
    const guess = respelt(prefix, pipeline.bucket);
    // A mistyped exclusion is reported even if no key has the intended prefix yet, since such keys must never be sent.
    if (!guess || (await hasKeys(store, prefix)) || (index === 0 && !(await hasKeys(store, guess.meant)))) continue;
    const remedy = guess.meant ? `write it as ${JSON.stringify(guess.meant)}` : 'leave it out';
    return `no key starts with the ${index > 0 ? 'excluded ' : ''}prefix ${JSON.stringify(prefix)}, which ${guess.slip}: ${remedy}`;
  }
  if (!missesRule(pipeline, pipeline.events, history)) return null;
  const rules = currentRules(history).map(describeRule);
  return (
    `the settings take only ${pipeline.events?.join(' and ') ?? 'the'} events of ${describeFilter(pipeline)}, ` +
    `and the bucket announces only ${rules.join('; ')}: correct one of the two`
  );
}
