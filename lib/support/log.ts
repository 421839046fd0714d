import { destination, pino, stdTimeFunctions } from 'pino';

/** JSON lines on stderr. Synchronous, so that a killed process has said all that it did. */
export const log = pino(
  { base: null, timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
  destination({ fd: 2, sync: true }),
);
