import { writeFile } from 'node:fs/promises';
import { allPipelines } from '../lib/config/load.js';
import type { Config, Pipeline } from '../lib/config/pipeline.js';
import { withDatabase } from '../lib/db/database.js';
import { requireSchema } from '../lib/db/migrations.js';
import { listMembers } from '../lib/pipelines/discover.js';
import { auditContract } from '../lib/standard/audit/comparison.js';
import { draftContract } from '../lib/standard/audit/draft.js';
import { readEvidence, renderReport } from '../lib/standard/audit/evidence.js';
import { type McConfig, readMcConfig } from '../lib/standard/audit/mc-config.js';
import { observe, pipelinesOfTarget } from '../lib/standard/audit/observe.js';
import {
  type Contract,
  type Finding,
  findingRows,
  overall,
  type Result,
  readContract,
} from '../lib/standard/contract.js';
import { CHECK_FAILED, describeError, errorCode, UsageError } from '../lib/support/errors.js';
import { type CommonOptions, configOf } from './cli/context.js';
import { printLines, printNote, printResult, table } from './cli/output.js';

interface AuditOptions extends CommonOptions {
  contract?: string;
  mcConfig?: string;
  init?: boolean;
  report?: boolean;
}

async function init(config: Config, path: string | undefined, mcConfig: McConfig | undefined): Promise<void> {
  const pipelines = await listMembers(pipelinesOfTarget(allPipelines(config), undefined));
  const { yaml, open } = draftContract(await observe(pipelines), mcConfig);
  if (path === undefined) process.stdout.write(yaml);
  else {
    await writeFile(path, yaml, { flag: 'wx' }).catch((error) => {
      const cause = errorCode(error) === 'EEXIST' ? 'it exists; remove it, or name another' : describeError(error);
      throw new UsageError(`cannot write ${path}: ${cause}`);
    });
    printNote(`Wrote ${path}.`);
  }
  if (open.length > 0) printNote(`Left open, with the reason beside each: ${open.join(', ')}.`);
}

async function report(config: Config, pipelines: Pipeline[], contract: Contract, findings: Finding[]): Promise<Result> {
  const evidence = config.databaseUrl
    ? await withDatabase(config, (db) => requireSchema(db).then(() => readEvidence(db, contract, pipelines)))
    : await readEvidence(undefined, contract, pipelines);
  const { lines, result } = renderReport(contract, findings, evidence, Date.now());
  printLines(lines);
  return result;
}

function show(options: AuditOptions, findings: Finding[]): Result {
  const result = overall(findings);
  const named = (wanted: Result) => findings.filter((each) => each.result === wanted).map(({ property }) => property);
  const problems = (['fail', 'unverified'] as const)
    .filter((kind) => named(kind).length > 0)
    .map((kind) => `${kind.toUpperCase()}: ${named(kind).join(', ')}`);
  const verdict = result === 'pass' ? ['PASS: the server keeps the contract'] : problems;
  printResult(options, { result, findings }, [...table(findingRows(findings)), '', ...verdict]);
  return result;
}

export default async function audit(options: AuditOptions): Promise<void> {
  const config = await configOf(options);
  const mcConfig = options.mcConfig === undefined ? undefined : await readMcConfig(options.mcConfig);
  if (options.init) return init(config, options.contract, mcConfig);
  if (!options.contract) throw new UsageError('give --contract FILE; "bucket-reconciler audit --init" drafts one');

  const contract = await readContract(options.contract);
  const pipelines = await listMembers(pipelinesOfTarget(config.pipelines, contract.stated.target));
  const findings = auditContract(contract, await observe(pipelines), mcConfig);
  const result = options.report ? await report(config, pipelines, contract, findings) : show(options, findings);
  if (result !== 'pass') process.exitCode = CHECK_FAILED;
}
