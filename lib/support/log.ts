import { destination, pino, stdTimeFunctions } from 'pino';

/** JSON lines on stderr. Writes are synchronous, so that no line is lost when the process is killed. */
export const log = pino(
  { base: null, timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
  destination({ fd: 2, sync: true }),
);
