import { takeGapsAsAnnouncements } from '../../db/brakes.js';
import { type Database, transaction } from '../../db/database.js';
import { recentCreations } from '../../db/ledger.js';
import { logAction } from '../../db/operator-actions.js';
import { noteDateMisfit, noteFilterMismatch, publishSettings, type SettingChanges } from '../../db/pipelines.js';
import { forgetEndedRelays } from '../../db/processes.js';
import { retryPolicyOf } from '../../db/resends.js';
import { addToRun } from '../../db/runs.js';
import { findFilterMismatch } from '../../engine/filter-check.js';
import type { Job } from '../../engine/job.js';
import { withApplicationTable } from '../../engine/table/examine.js';
import type { Tally } from '../../engine/tally.js';
import { sendUnsent } from '../../feed/relay/unsent.js';
import { announcedKinds } from '../../model/scope.js';
import { StoreError } from '../../store/store-error.js';
import { TaskGroup } from '../../support/concurrency.js';
import { problemOf, Stopped } from '../../support/errors.js';
import type { Problem } from '../../support/problem.js';
import { Detection, type TurnOptions } from './detection.js';
import { Sending } from './sending.js';
import { blankOutcome, describeWindow, failureOf, type Outcome } from './summary.js';

/** Stores the settings that health is judged by, and puts every change of them on record. */
function storeSettings({ db, pipeline, pipelineId, store, scope }: Job): Promise<SettingChanges | undefined> {
  return transaction(db, async (tx) => {
    const changed = await publishSettings(tx, pipelineId, pipeline, {
      storeType: store.type,
      events: announcedKinds(scope),
      rules: scope.rules,
      isVersioned: store.versioning !== 'off',
    });
    if (Object.keys(changed).length === 0) return undefined;
    if (changed.feed?.to === 'none') await takeGapsAsAnnouncements(tx, pipelineId);
    if (changed.sink) await forgetEndedRelays(tx, pipeline.name, String(changed.sink.from));
    await logAction(tx, pipelineId, 'settings', { actor: 'bucket-reconciler' }, changed);
    return changed;
  });
}

/**
 * Records whether recent keys fit the time in the prefix. With too few keys to judge, the earlier result is kept, unless
 * a full run has just shown that there are no more keys.
 */
async function checkDates({ db, pipeline, pipelineId }: Job, { recentKeys, runs }: Detection): Promise<void> {
  if (!pipeline.layout) return;
  recentKeys.add(await recentCreations(db, pipelineId));
  const misfit = recentKeys.misfit(pipeline.layout);
  const sawAll = runs.some(({ run }) => run.kind === 'full' && run.windowChecked);
  if (misfit !== undefined || sawAll) await noteDateMisfit(db, pipelineId, misfit ?? null);
}

/** A store that fails here fails the listing too, which puts that on record. */
async function checkFilter({ db, pipeline, pipelineId, store, scope }: Job): Promise<void> {
  try {
    await noteFilterMismatch(db, pipelineId, await findFilterMismatch(pipeline, store, scope.rules));
  } catch (error) {
    if (!(error instanceof StoreError || error instanceof Stopped)) throw error;
  }
}

function outcomeOf({ pipeline }: Job, { runs }: Detection, { sent, late, superseded, dismissed }: Tally): Outcome {
  const shown = runs.findLast(({ run, isSweep }) => !isSweep || run.windowChecked)?.run;
  const latencies = runs.flatMap(({ run, gapsBefore }) => (run.gaps > gapsBefore ? (run.worstLatency ?? []) : []));
  return {
    ...blankOutcome(pipeline, false),
    ...(shown && {
      ...describeWindow(shown),
      runId: shown.id,
      listed: shown.listed,
      checked: shown.checked,
      beforeCoverage: shown.beforeCoverage,
    }),
    gaps: runs.reduce((total, { run, gapsBefore }) => total + run.gaps - gapsBefore, 0),
    sent,
    late,
    superseded,
    dismissed,
    worstLatencySeconds: latencies.length > 0 ? Math.max(...latencies) / 1000 : null,
    sweeping: runs.some(({ run, isSweep }) => isSweep && !run.windowChecked),
  };
}

function problemOfListing({ signal }: Job, { problem, hasChecked }: Detection): Problem | undefined {
  if (problem || hasChecked) return problem;
  if (signal.aborted) return problemOf(signal.reason);
  return { code: 'error', text: 'only the windows of earlier turns were checked; the next turn goes on' };
}

/** One pipeline's turn: it sends what is due, while it lists. Gaps pass through the outbox, and detection wakes the sender. */
export async function takeTurn(job: Job, options: TurnOptions): Promise<Outcome> {
  const { db, pipeline, pipelineId } = job;
  const changes = await withApplicationTable(job, () => storeSettings(job)).catch(async (error) => {
    await sendUnsent(job);
    throw error;
  });
  const policy = await retryPolicyOf(db, pipelineId, pipeline);
  const sending = new Sending(job, { policy, settingsAreNew: changes !== undefined, countSends });
  const detection = new Detection(job, options, policy.turnBeganAt, () => sending.wake());

  let uncounted = 0;
  /** Adds sends to the turn's latest run. Sends made before the turn has a run are added once it has one. */
  async function countSends(tx: Database, sent: number): Promise<void> {
    uncounted += sent;
    const latest = detection.runs.at(-1);
    if (!latest || uncounted === 0) return;
    await addToRun(tx, latest.run.id, { sent: uncounted });
    uncounted = 0;
  }

  try {
    const halves = new TaskGroup(job.abort);
    halves.add(sending.run());
    halves.add(checkFilter(job));
    halves.add(detection.run().finally(() => sending.close()));
    await halves.ended();
    await countSends(db, 0);
    await checkDates(job, detection);
    const unsent = await sending.result();
    await detection.finish(unsent.problem);
    const problem = problemOfListing(job, detection) ?? unsent.problem;
    // A failed turn skips this, so that its output stays one line. Most turns log nothing, so the logger loads lazily.
    if (changes && !problem) {
      const { log } = await import('../../support/log.js');
      log.info({ pipeline: pipeline.name, changes }, 'the settings have changed');
    }
    return {
      ...outcomeOf(job, detection, sending.tally),
      ...unsent,
      ...(problem && { ok: false, problem, exitCode: 1 }),
    };
  } catch (error) {
    return { ...outcomeOf(job, detection, sending.tally), ...failureOf(error) };
  } finally {
    await detection.release();
  }
}
