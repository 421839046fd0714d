import { randomBytes } from 'node:crypto';

/** Without these, an AWS SDK would look for credentials in the user's files and at the instance metadata address. */
export const DUMMY_AWS_ENV = {
  AWS_ACCESS_KEY_ID: 'dummy-access-key',
  AWS_SECRET_ACCESS_KEY: 'dummy-secret-key',
  AWS_REGION: 'us-east-1',
  AWS_EC2_METADATA_DISABLED: 'true',
};

/** A name that is valid for a bucket, a queue and a stream. */
export const uniqueName = (prefix: string) => `${prefix}-${randomBytes(6).toString('hex')}`;
