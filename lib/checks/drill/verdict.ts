import type { CanaryGap, DrillTarget } from '../../ledger/drills.js';
import { formatDuration } from '../../support/duration.js';

/** Whether waiting longer could change the verdict. */
export function isSettled(gap: CanaryGap | undefined): boolean {
  return gap !== undefined && (!gap.scheduled || (gap.state !== 'open' && gap.state !== 'sent'));
}

function whyUnrepaired({ state, lastError }: CanaryGap, { mode, pauseReason }: DrillTarget): string {
  if (state === 'sent') return 'it was sent, and the consumer did not record it; it must record canaries too';
  if (state !== 'open') return `it ended as ${state}${lastError ? ` (${lastError})` : ''}`;
  if (pauseReason !== null) return `the pipeline is paused (${pauseReason})`;
  if (mode === 'observe') return 'mode is observe, so nothing is sent';
  return lastError ?? 'it still waits to be sent; see "bucket-reconciler status"';
}

/** Null only when a scheduled run found the gap and it was repaired, both within maxInterval of the write. */
export function failureOf(gap: CanaryGap | undefined, target: DrillTarget): string | null {
  const limit = formatDuration(target.maxInterval);
  if (!gap)
    return `no run found the lost event within ${limit}: check that the scheduled job runs, with "bucket-reconciler status"`;
  if (!gap.scheduled) return 'a backfill found the lost event before the scheduled job could: run the drill again';
  if (gap.detectionMs > target.maxInterval)
    return `the lost event was found later than ${limit}: run the scheduled job more often`;
  if (gap.repairMs === null)
    return `the lost event was found, but not repaired within ${limit}: ${whyUnrepaired(gap, target)}`;
  if (gap.repairMs > target.maxInterval) return `the lost event was found in time, but repaired later than ${limit}`;
  return null;
}
