import { createSecureContext } from 'node:tls';
import type { Config } from '../../config/pipeline.js';
import { describeError, UsageError } from '../../support/errors.js';
import type { Certificate, KeyPair } from '../../support/http-server.js';
import { log } from '../../support/log.js';
import { readTextFile } from '../../support/text-file.js';
import { pause } from '../../support/timing.js';

const LOOK_EVERY_MS = 5000;

async function readPair(certFile: string, keyFile: string): Promise<KeyPair> {
  const pair = { cert: await readTextFile(certFile), key: await readTextFile(keyFile) };
  try {
    createSecureContext(pair);
  } catch (error) {
    throw new UsageError(
      `relayCertFile and relayKeyFile must be a PEM certificate and its key (${describeError(error)})`,
    );
  }
  // An empty file counts as no certificate for Node, and a file is empty while it is being rewritten.
  if (!pair.cert.trim() || !pair.key.trim()) throw new UsageError('relayCertFile or relayKeyFile is an empty file');
  return pair;
}

/** The relay's certificate, if it has one. The files are polled, since Kubernetes renews them by moving a link. */
export async function openCertificate({ relayCertFile, relayKeyFile }: Config): Promise<Certificate | undefined> {
  if (!relayCertFile && !relayKeyFile) return undefined;
  if (!relayCertFile || !relayKeyFile)
    throw new UsageError('only one of relayCertFile and relayKeyFile is set: set both, or neither');
  const first = await readPair(relayCertFile, relayKeyFile);
  return {
    first,
    async follow(onRenewal, signal) {
      let current = first;
      let problem: string | undefined;
      for (; !signal.aborted; await pause(LOOK_EVERY_MS, signal)) {
        try {
          const pair = await readPair(relayCertFile, relayKeyFile);
          problem = undefined;
          if (pair.cert === current.cert && pair.key === current.key) continue;
          onRenewal(pair);
          current = pair;
          log.info('serving the renewed certificate');
        } catch (error) {
          if (describeError(error) !== problem)
            log.warn({ error: describeError(error) }, 'keeping the old certificate');
          problem = describeError(error);
        }
      }
    },
  };
}
