import { UsageError } from '../support/errors.js';
import { readTextFile } from '../support/text-file.js';

/** The certificates to trust in place of the public roots, or nothing when the setting is absent. */
export async function readCaFile(path: string | undefined, setting: string): Promise<string | undefined> {
  if (!path) return undefined;
  const pem = await readTextFile(path).catch((error: Error) => {
    throw new UsageError(`${setting}: ${error.message}`);
  });
  if (!pem.includes('-----BEGIN CERTIFICATE-----')) {
    throw new UsageError(`${setting}: ${path} holds no certificate; it must be a PEM file`);
  }
  return pem;
}
