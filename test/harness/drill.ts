import type { CliFixture } from './cli-fixture.js';

/** Resolves once the canary is written. */
export async function startDrill({ launch }: CliFixture, env = {}) {
  const child = launch(['drill', '--json'], env);
  const [, key] = await child.waitForOutput(/wrote (.*); waiting/);
  const outcome = async () => {
    const { code, stdout, stderr } = await child.exited;
    return { code, stderr, ...JSON.parse(stdout).pipelines[0] };
  };
  return { child, key, outcome };
}

export const versionsIn = async ({ store, bucket }: CliFixture) =>
  (await store.client.listObjects(bucket, '', true, { IncludeVersion: true }).toArray()).map(({ name }) => name);

export const results = ({ db }: CliFixture) =>
  db.query('SELECT passed, detail FROM reconciler.check_result ORDER BY id');
