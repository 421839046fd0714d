import { stringify } from 'yaml';
import { webhookId } from '../../model/rules.js';
import { Failure, UsageError } from '../../support/errors.js';
import { printable } from '../../support/text.js';
import { PROPERTIES, PROPERTY_NAMES, type Property } from '../properties.js';
import { factsByNode, NO_TARGET, type NodeFacts } from './comparison.js';
import type { McConfig } from './mc-config.js';
import type { Observation } from './observe.js';

const CAPACITY_SECTION = `# What the capacity command starts from. Without peakRate, it measures the peak in the ledger.
capacity:
  # peakRate: 20    # events a second
  # maxOutage: 1h   # the longest time without a delivery
  # drainRate: 100  # events a second that the target takes from one node
  # storage: 1GiB   # disk for the queue on one node
`;

/**
 * Chooses the pipelines' `minioTarget`, or else the one webhook that their buckets notify, or else the server's only
 * webhook.
 */
function chooseTarget({ buckets }: Observation, loaded: string[]): string {
  const ids = (arns: string[]) => arns.flatMap((arn) => webhookId(arn) ?? []);
  const sources = [
    buckets.flatMap(({ pipeline }) => pipeline.minioTarget || []),
    ids(buckets.flatMap(({ rules = [] }) => rules.map(({ target }) => target))),
    ids(loaded),
  ];
  const [target, ...others] = new Set(sources.find((source) => source.length > 0));
  if (!target) throw new Failure('the server has no webhook target: set up notify_webhook, and restart it');
  if (others.length > 0) {
    const all = printable([target, ...others].join(', '));
    throw new UsageError(`there are several webhook targets: name one of ${all} in RECONCILER_MINIO_TARGET`);
  }
  return target;
}

function draftProperty(property: Property, nodes: NodeFacts[]): { text: string; open: boolean } {
  const values = new Set(nodes.map(({ delivery }) => delivery[property]));
  const [value] = values;
  const unknown = nodes.find(({ delivery }) => delivery[property] === undefined);
  const problem = unknown?.whyUnknown(property) ?? (values.size > 1 && `the nodes differ: ${[...values].join(', ')}`);
  const line = problem
    ? `${property}: TODO # ${printable(problem)}\n`
    : stringify({ [property]: value }, { schema: 'failsafe', lineWidth: 0 });
  return { text: `# ${PROPERTIES[property].about}\n${line}`, open: Boolean(problem) };
}

/**
 * Drafts a contract from what the server does. A value that could not be established is written as TODO, which fails an
 * audit.
 */
export function draftContract(observation: Observation, mcConfig?: McConfig): { yaml: string; open: string[] } {
  const { info } = observation;
  if ('refused' in info) throw new Failure(`cannot draft a contract: ${info.refused}`);
  const target = chooseTarget(observation, info.targets);
  const nodes = factsByNode(target, observation, mcConfig);
  if (nodes.every(({ delivery }) => delivery.target === NO_TARGET)) {
    throw new Failure(`the server runs no webhook target ${target}: check RECONCILER_MINIO_TARGET and notify_webhook`);
  }
  const properties = PROPERTY_NAMES.map((name) => ({ name, ...draftProperty(name, nodes) }));
  const unknown = nodes.find(({ limitations }) => !limitations);
  const limitations = unknown
    ? `limitations: TODO # ${printable(unknown.whyUnknown('limitations'))}\n`
    : stringify({ limitations: Object.assign({}, ...nodes.map((node) => node.limitations)) }, { lineWidth: 116 });
  const yaml = [
    '# How this MinIO delivers bucket notifications. Keep it in git; bucket-reconciler audit checks it.\n',
    properties.map(({ text }) => text).join(''),
    `# Each missing, unsupported or deprecated feature, with the failure that one would observe. Add your own.\n${limitations}`,
    CAPACITY_SECTION,
  ].join('\n');
  const open = properties.filter((property) => property.open).map(({ name }): string => name);
  return { yaml, open: unknown ? [...open, 'limitations'] : open };
}
