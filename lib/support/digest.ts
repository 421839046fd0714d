/**
 * A 53-bit, non-cryptographic hash of some texts. Digests are stored, so the algorithm must never change. Every listed
 * key is hashed, and `node:crypto` would cost a tenth of the CPU time for that.
 */
export function digestOf(texts: readonly string[], lowSeed = 0x2545f491, highSeed = 0x4f6cdd1d): number {
  let low = lowSeed;
  let high = highSeed;
  for (const text of texts) {
    // One extra step past the end separates each text from the next.
    for (let at = 0; at <= text.length; at++) {
      const unit = at < text.length ? text.charCodeAt(at) : -1;
      low = Math.imul(low ^ unit, 0x9e3779b1);
      high = Math.imul(high ^ (low >>> 15), 0x85ebca6b);
      low ^= high >>> 13;
    }
  }
  return (high >>> 11) * 2 ** 32 + (low >>> 0);
}
