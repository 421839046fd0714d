import type { Store } from '../../services/minio.js';
import { runProgram, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';

/** The real mc, with the alias `m` for this server alone. */
export async function mcFor({ endpoint, accessKey, secretKey }: Store) {
  const program = await findProgram('mc');
  const env = { HOME: temporaryDirectory('mc'), MC_HOST_m: endpoint.replace('//', `//${accessKey}:${secretKey}@`) };
  const mc = (...args: string[]) => runProgram(program, args, { env });
  // The first call also prints that it made its folders.
  await mc('ls', 'm');
  const get = (subsystem: string, flags: string[]) => mc('admin', 'config', 'get', 'm', subsystem, ...flags);
  return {
    mc,
    configOutput: async (...flags: string[]) => (await get('notify_webhook', flags)) + (await get('api', flags)),
  };
}
