import { createReadStream } from 'node:fs';
import { addAbortSignal, pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { describeError, errorCode, UsageError } from './errors.js';

const CAUSES: Record<string, string> = {
  ENOENT: 'no such file',
  EISDIR: 'it is a directory',
  EACCES: 'permission denied',
  Z_BUF_ERROR: 'its gzip data is cut short; fetch it again',
  Z_DATA_ERROR: 'its gzip data is damaged; fetch it again',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'it is not UTF-8 or UTF-16 text; save it as UTF-8',
};

function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return 'utf-16le';
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) return 'utf-16be';
  return 'utf-8';
}

export const inputName = (path: string) => (path === '-' ? 'standard input' : path);

export function cannotRead(path: string, error: unknown): UsageError {
  return new UsageError(`cannot read ${inputName(path)}: ${CAUSES[errorCode(error) ?? ''] ?? describeError(error)}`);
}

/** UTF-8 or UTF-16, with any BOM removed. */
export function decodeText(bytes: Buffer): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes);
}

/** The bytes, unpacked if they are gzip. The content decides, since pipes and Firehose's files have no `.gz` name. */
export async function* gunzipped(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const rest = (async function* () {
    yield* source;
  })();
  const { value: first } = await rest.next();
  if (!first) return;
  async function* all() {
    yield first as Buffer;
    yield* rest;
  }
  // The callback can ignore errors, because a failure of either stage is also thrown by the last stream.
  yield* first[0] === 0x1f && first[1] === 0x8b ? pipeline(all, createGunzip(), () => {}) : all();
}

/** Streams a user's file (`-` is standard input), plain or gzipped, as text: UTF-8 or UTF-16, with any BOM removed. */
export async function* readTextChunks(path: string, signal?: AbortSignal): AsyncGenerator<string> {
  const file = path === '-' ? process.stdin : createReadStream(path);
  if (signal) addAbortSignal(signal, file);
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  try {
    for await (const chunk of gunzipped(file)) {
      // Guessing at a legacy code page would change keys in silence.
      decoder ??= new TextDecoder(encodingOf(chunk), { fatal: true });
      yield decoder.decode(chunk, { stream: true });
    }
    if (decoder) yield decoder.decode();
  } catch (error) {
    throw signal?.aborted ? signal.reason : cannotRead(path, error);
  } finally {
    file.destroy();
  }
}

/** As `readTextChunks`, up to a size. */
export async function* readLimited(path: string, maxMebibytes: number): AsyncGenerator<string> {
  let size = 0;
  for await (const chunk of readTextChunks(path)) {
    size += chunk.length;
    if (size > maxMebibytes * 2 ** 20) {
      throw new UsageError(`cannot read ${inputName(path)}: it is larger than the limit of ${maxMebibytes} MiB`);
    }
    yield chunk;
  }
}

/** A small file, whole. */
export async function readTextFile(path: string, maxMebibytes = 1): Promise<string> {
  let text = '';
  for await (const chunk of readLimited(path, maxMebibytes)) text += chunk;
  return text;
}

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
