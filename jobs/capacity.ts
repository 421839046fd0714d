import { pipelinesOfTarget } from '../lib/standard/audit/observe.js';
import { type Assessment, assessCapacity, type CapacityFlags, saveResults } from '../lib/standard/capacity/assess.js';
import {
  type Rehearsal,
  type RehearsalOptions,
  rehearse,
  scenarioRows,
  synchronousRows,
} from '../lib/standard/capacity/rehearsal/rehearse.js';
import { readContract } from '../lib/standard/contract.js';
import { planRows } from '../lib/standard/queue-plan.js';
import { CHECK_FAILED, Failure, UsageError } from '../lib/support/errors.js';
import { type CommonOptions, configOf, stopSignal } from './cli/context.js';
import { printResult, table } from './cli/output.js';

interface CapacityOptions extends CommonOptions, CapacityFlags {
  contract?: string;
  rehearse?: string;
  fullScale?: boolean;
}

function describeRehearsal(rehearsal: Rehearsal): string[] {
  const scale = rehearsal.shortened ? ', with a shorter outage or queue (--full-scale keeps them)' : '';
  return [
    `Rehearsal on ${rehearsal.release}${scale}`,
    '',
    ...table(scenarioRows(rehearsal)),
    '',
    ...table(synchronousRows(rehearsal)),
    '',
  ];
}

function describe({ inputs, plan, overflow, notes, problems }: Assessment, rehearsal?: Rehearsal): string[] {
  const failures = rehearsal?.passed === false ? [...problems, 'a scenario of the rehearsal does not hold'] : problems;
  return [
    ...table(planRows(inputs, plan)),
    '',
    overflow,
    ...notes,
    '',
    ...(rehearsal ? describeRehearsal(rehearsal) : []),
    ...(failures.length > 0
      ? failures.map((failure) => `FAIL: ${failure}`)
      : ['PASS: the queue bridges this outage, and drains']),
  ];
}

async function runRehearsal({ inputs }: Assessment, options: RehearsalOptions): Promise<Rehearsal> {
  const signal = stopSignal();
  return rehearse(inputs, { ...options, signal }).catch((error) => {
    throw signal.aborted ? new Failure('the rehearsal was stopped; its server and files are gone') : error;
  });
}

export default async function capacity(options: CapacityOptions): Promise<void> {
  const { rehearse: binary, fullScale } = options;
  if (binary === '' || (fullScale && !binary))
    throw new UsageError('name the MinIO binary to rehearse with: --rehearse BINARY');
  const loaded = await configOf(options);
  const contract = options.contract === undefined ? undefined : await readContract(options.contract);
  // Without a contract, every pipeline counts: a peak that is too high errs on the safe side.
  const config = contract
    ? { ...loaded, pipelines: pipelinesOfTarget(loaded.pipelines, contract.stated.target) }
    : loaded;

  const assessment = await assessCapacity(config, options, contract);
  const synchronous = contract?.stated.mode === 'synchronous';
  const rehearsal =
    binary === undefined ? undefined : await runRehearsal(assessment, { binary, fullScale, synchronous });
  const passed = assessment.passed && (rehearsal?.passed ?? true);
  printResult(options, { ...assessment, passed, rehearsal }, describe(assessment, rehearsal));
  if (!passed) process.exitCode = CHECK_FAILED;
  await saveResults(config, { capacity: assessment, rehearsal });
}
