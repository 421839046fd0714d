// Ceph's sequencer is a time: seconds, then nanoseconds, each as four bytes with the lowest first. It does not sort as a
// number, so it is held as hexadecimal nanoseconds, which is MinIO's form. Text of any other form stays as it is.

const NANOS = 1_000_000_000n;

export function fromCephSequencer(sequencer: string): string {
  if (!/^[\dA-F]{16}$/.test(sequencer)) return sequencer;
  const bytes = Buffer.from(sequencer, 'hex');
  const nanos = BigInt(bytes.readUInt32LE(4));
  return nanos < NANOS ? (BigInt(bytes.readUInt32LE(0)) * NANOS + nanos).toString(16).toUpperCase() : sequencer;
}

export function toCephSequencer(sequencer: string): string {
  const time = /^[\dA-F]{1,16}$/.test(sequencer) ? BigInt(`0x${sequencer}`) : undefined;
  if (time === undefined || time / NANOS >= 2n ** 32n) return sequencer;
  const bytes = Buffer.alloc(8);
  bytes.writeUInt32LE(Number(time / NANOS), 0);
  bytes.writeUInt32LE(Number(time % NANOS), 4);
  return bytes.toString('hex').toUpperCase();
}
