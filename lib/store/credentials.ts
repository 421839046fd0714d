import type { Pipeline } from '../config/settings.js';
import { describeError, UsageError } from '../support/errors.js';

export interface Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

/** The configured keys, or else the AWS chain, which caches and refreshes by itself. */
export async function credentialSource({ accessKey, secretKey }: Pipeline): Promise<() => Promise<Credentials>> {
  if (accessKey && secretKey) return async () => ({ accessKeyId: accessKey, secretAccessKey: secretKey });
  const { defaultProvider } = await import('@aws-sdk/credential-provider-node');
  const chain = defaultProvider();
  return () =>
    chain().catch((error) => {
      throw new UsageError(
        `no credentials for the store (${describeError(error)}): set S3_ACCESS_KEY and S3_SECRET_KEY`,
      );
    });
}
