import { databaseNow } from '../../db/database.js';
import { unsentFindings } from '../../db/findings.js';
import { findPipeline } from '../../db/pipelines.js';
import { hadFirstListing } from '../../db/preexisting.js';
import type { Job } from '../../engine/job.js';
import { planRanges } from '../../engine/partition.js';
import { examinePage } from '../../engine/scheduled-run.js';
import { listingOf, readerOf } from '../../engine/sources.js';
import { requireFit } from '../../engine/table/examine.js';
import { walkInMemory } from '../../engine/walk.js';
import { feedWatermark } from '../../feed/watermark.js';
import { compareKeys } from '../../model/keys.js';
import { announcedSince } from '../../model/rules.js';
import { listedScopeOf } from '../../model/scope.js';
import type { Write } from '../../model/types.js';
import { planRuns } from '../../model/window.js';
import { blankOutcome, describeWindow, failureOf, type Outcome } from './summary.js';

const SAMPLE_SIZE = 20;
const NEVER_RUN = { watermark: null, watermarkAge: null, checkedFilter: null, fullRunAge: null, lastFullRun: null };

/** Finds what a turn would send, and stores nothing. Inferring a removal takes two runs, so it shows none. */
export async function dryRun(job: Job, forceFull: boolean): Promise<Outcome> {
  const { db, pipeline, pipelineId, store, scope } = job;
  await requireFit(job);
  const turnBeganAt = await databaseNow(db);
  const storeNow = store.http.clock.now();
  const { recent, sweep } = planRuns(pipeline, {
    state: (await findPipeline(db, pipeline)) ?? NEVER_RUN,
    scope,
    hadFirstListing: await hadFirstListing(db, pipelineId, listedScopeOf(scope)),
    storeNow,
    feedWatermark: await feedWatermark(job),
    forceFull,
    fullIsUnderWay: false,
  });
  // A sweep finds all that the windowed run before it would.
  const run = sweep ?? recent;
  const summary = { ...blankOutcome(pipeline, true), ...describeWindow(run) };

  const isUndecided = (write: Write) => announcedSince(scope.rules, write, write.writtenAt) !== 'all';

  const failure = await walkInMemory(
    job,
    readerOf(job, listingOf(run.plan), pipeline),
    await planRanges(job, run),
    async ({ writes }) => {
      const { findings, counts } = await examinePage(job, run, turnBeganAt, writes);
      const unsent = await unsentFindings(
        db,
        { pipelineId, turnBeganAt },
        findings.filter((each) => !isUndecided(each)),
      );
      summary.listed += counts.listed;
      summary.checked += counts.checked;
      summary.beforeCoverage += counts.beforeCoverage;
      for (const { key, latency, latencyIsBound } of unsent) {
        if (!latencyIsBound) summary.worstLatencySeconds = Math.max(summary.worstLatencySeconds ?? 0, latency / 1000);
        if (summary.gaps++ < SAMPLE_SIZE) summary.sampleKeys.push(key);
      }
    },
  ).catch(failureOf);
  return { ...summary, sampleKeys: summary.sampleKeys.sort(compareKeys), ...(failure || {}) };
}
