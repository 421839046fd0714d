import { decompress as unzstd } from 'fzstd';
import { decompress as unlz4 } from 'lz4js';
import { uncompress } from 'snappyjs';

// kafkajs reads only gzip by itself, and MinIO or the topic may compress otherwise.

/** Java's producers put this before a version, a compatible version, and blocks that each have their length first. */
const XERIAL_MAGIC = Buffer.from('\x82SNAPPY\0', 'latin1');
const XERIAL_HEADER_BYTES = 16;

function unsnappy(bytes: Buffer): Uint8Array {
  if (!bytes.subarray(0, XERIAL_MAGIC.length).equals(XERIAL_MAGIC)) return uncompress(bytes);
  const blocks = [];
  for (let at = XERIAL_HEADER_BYTES; at < bytes.length; ) {
    const end = at + 4 + bytes.readUInt32BE(at);
    blocks.push(uncompress(bytes.subarray(at + 4, end)));
    at = end;
  }
  return Buffer.concat(blocks);
}

/** The table is shared with any other user of kafkajs in this process, whose own codecs stay. */
export function addCodecs({ CompressionCodecs, CompressionTypes }: typeof import('kafkajs')): void {
  const codecs = [
    [CompressionTypes.Snappy, unsnappy],
    [CompressionTypes.LZ4, unlz4],
    [CompressionTypes.ZSTD, unzstd],
  ] as const;
  for (const [type, decompress] of codecs) {
    try {
      CompressionCodecs[type]();
    } catch (notImplemented) {
      CompressionCodecs[type] = () => ({
        compress: () => Promise.reject(notImplemented),
        decompress: async (bytes: Buffer) => Buffer.from(decompress(bytes)),
      });
    }
  }
}
