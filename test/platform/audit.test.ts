import { join } from 'node:path';
import { describe, test } from 'vitest';
import { Target } from '../../lib/standard/capacity/rehearsal/sandbox.js';
import { run } from '../services/binary.js';
import { startMinio, WEBHOOK_ID } from '../services/minio.js';
import { temporaryDirectory } from '../services/process.js';
import { MINIO_RELEASES } from '../services/programs.js';
import { fileWith } from '../standard/audit/fixtures.js';
import { mcFor } from '../standard/audit/mc.js';

async function findingsOf(contract: string, env, mcOutput?: string) {
  const mcConfig = mcOutput ? ['--mc-config', fileWith(mcOutput)] : [];
  return JSON.parse((await run(['audit', '--json', '--contract', fileWith(contract), ...mcConfig], { env })).stdout)
    .findings;
}

describe('audit', { concurrent: true }, () => {
  test.for(MINIO_RELEASES)(
    "reads stored settings from mc's output of %s",
    async (release, { expect, onTestFinished }) => {
      const [minio, target] = [await startMinio({ release }), new Target()];
      onTestFinished(() => minio.stop().then(() => target.close()));
      const { mc, configOutput } = await mcFor(minio);
      const set = (...settings: string[]) =>
        mc('admin', 'config', 'set', 'm', `notify_webhook:${WEBHOOK_ID}`, ...settings);
      const queueDir = join(temporaryDirectory(), 'two words');
      await set(`endpoint=${await target.listen()}`, `queue_dir="${queueDir}"`, 'queue_limit=77', 'auth_token=abc');
      await minio.restart();
      const env = { ...minio.env, S3_BUCKET: await minio.createBucket() };
      await minio.subscribe(env.S3_BUCKET);

      const { stdout: contract } = await run(['audit', '--init', '--mc-config', fileWith(await configOutput())], {
        env,
      });
      expect(contract).toContain(`release: RELEASE.${release.replaceAll('.', '-')}T`);
      expect(contract).toContain(`queueStorage: ${queueDir}\n`);
      const notPassing = async (mcOutput?: string) =>
        (await findingsOf(contract, env, mcOutput))
          .filter(({ result }) => result !== 'pass')
          .map(({ property }) => property);
      for (const output of [
        await configOutput(),
        await configOutput('--json'),
        await mc('admin', 'config', 'export', 'm'),
      ]) {
        expect(await notPassing(output)).toEqual([]);
      }
      expect(await notPassing()).toEqual(expect.arrayContaining(['mode', 'queueLimit', 'queueStorage']));

      // A stored change waits for a restart, and so does what `config get` prints.
      await set('queue_limit=78');
      expect(await notPassing(await configOutput())).toEqual([]);
      await minio.restart();
      expect(await notPassing(await configOutput())).toEqual(['queueLimit']);
    },
  );
});
