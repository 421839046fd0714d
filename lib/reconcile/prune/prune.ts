import type { Config } from '../../config/settings.js';
import type { Write } from '../../events/types.js';
import { readCoverage } from '../../ledger/coverage.js';
import { databaseNow } from '../../ledger/outbox.js';
import { readPipeline } from '../../ledger/pipelines.js';
import { pruneRecords } from '../../ledger/prune/by-age.js';
import type { Cutoffs } from '../../ledger/prune/by-key.js';
import type { Job } from '../job.js';
import { listRanges } from '../list-ranges.js';
import { rangesOfPrefix } from '../plan-ranges.js';
import { sweepSpan } from './sweep.js';

type Retention = Pick<Config, 'keepLedger' | 'keepEvidence'>;

async function cutoffsOf({ db, pipelineId, store }: Job, { keepLedger, keepEvidence }: Retention): Promise<Cutoffs> {
  const now = await databaseNow(db);
  const { fullRunAge } = await readPipeline(db, pipelineId);
  const infersRemovals =
    store.versioning === 'off' && (await readCoverage(db, pipelineId)).some(({ kind }) => kind === 'removed');
  // Until a full run has seen them, the rows of a key that was never listed are the only trace of its removal.
  const unseen = infersRemovals ? (fullRunAge ?? now) : 0;
  return { pipelineId, ledger: now - Math.max(keepLedger, unseen), evidence: now - keepEvidence };
}

/** Frees what is past its retention and needed by no run. Keys outside the pipeline's prefix are left alone. */
export async function prunePipeline(job: Job, retention: Retention, dryRun: boolean) {
  const cutoffs = await cutoffsOf(job, retention);
  const freed = { ledgerRows: 0, gaps: 0 };
  /** A page's last key may have more versions on the next, whose span it then belongs to. */
  const carried = new Map<string | undefined, Write[]>();

  await listRanges(job, await rangesOfPrefix(job, job.pipeline.prefix), async ({ writes: own, span, last }) => {
    const writes = [...(carried.get(span.after) ?? []), ...own];
    carried.delete(span.after);
    if (!last) carried.set(span.until, writes.splice(writes.findLastIndex(({ key }) => key === span.until) + 1));
    const { ledgerRows, gaps } = await sweepSpan({ job, cutoffs, dryRun }, span, writes);
    freed.ledgerRows += ledgerRows;
    freed.gaps += gaps;
  });
  return { ...freed, ...(await pruneRecords({ ...job, dryRun }, job.pipelineId, cutoffs.evidence)) };
}
