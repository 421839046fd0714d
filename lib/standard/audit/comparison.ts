import { webhookId } from '../../model/rules.js';
import type { MinioNode } from '../../store/minio/admin.js';
import { count } from '../../support/text.js';
import type { Contract, Finding } from '../contract.js';
import { type Delivery, PROPERTY_NAMES, type Property } from '../properties.js';
import { deliveryOf, KNOWN_DISTRIBUTION, LIMITATION_NAMES, limitationsOf, RELEASES, type Setup } from '../releases.js';
import type { McConfig } from './mc-config.js';
import { auditBucketRules, type Observation } from './observe.js';

const DEFAULT_TARGET = '_';

const SYNC_VARIABLE = 'MINIO_API_SYNC_EVENTS';
const ON = /^(1|t|true|on|enabled)$/i;

function targetVariable(key: string, target: string): string {
  return `MINIO_NOTIFY_WEBHOOK_${key.toUpperCase()}${target === DEFAULT_TARGET ? '' : `_${target}`}`;
}

/**
 * Resolves one node's settings as MinIO does: its environment, then the stored configuration, then the default.
 * A value that is not in the environment may be stored, so without mc's output it is unknown.
 */
export function nodeSetup(
  target: string,
  environment: Record<string, string>,
  config: McConfig | undefined,
): Setup & { enabled?: boolean } {
  const stored = config?.stored.get(target === DEFAULT_TARGET ? 'notify_webhook' : `notify_webhook:${target}`);
  const resolve = (variable: string, otherwise: string | undefined) => {
    const value = environment[variable]?.trim() || otherwise;
    // MinIO fetches an env:// value from a remote server, so the real value is unknown here.
    return value && /^env(\+tls)?:\/\//.test(value) ? undefined : value;
  };
  // For a stored target, mc prints every key except `enable=on`. For a target that only the environment defines, it
  // prints no values.
  const isStored = Object.values(stored ?? {}).some(Boolean);
  const setting = (key: string, whenStored: string | undefined, byDefault: string) =>
    resolve(targetVariable(key, target), stored && (isStored ? (stored[key] ?? whenStored) : byDefault));

  const enable = setting('enable', 'on', 'off');
  const limit = setting('queue_limit', undefined, '0');
  const sync = resolve(SYNC_VARIABLE, config?.stored.get('api')?.sync_events);
  return {
    enabled: enable === undefined ? undefined : ON.test(enable),
    // MinIO accepts several spellings for `enable`, but only "on" for this setting.
    synchronous: sync === undefined ? undefined : sync === 'on',
    queueDir: setting('queue_dir', undefined, ''),
    queueLimit: limit && /^\d+$/.test(limit) ? Number(limit) : undefined,
  };
}

/** Whether mc's output can have come from a node with this environment. */
function agreesWith(config: McConfig, target: string, environment: Record<string, string>): boolean {
  const variables = [
    SYNC_VARIABLE,
    ...['enable', 'queue_dir', 'queue_limit'].map((key) => targetVariable(key, target)),
  ];
  return variables.every((name) => !config.environment[name] || config.environment[name] === environment[name]?.trim());
}

/** What could be established about one node. */
export interface NodeFacts {
  name: string;
  delivery: Partial<Delivery>;
  limitations?: Record<string, string>;
  /** Why a property is absent, and what would establish it. */
  whyUnknown(property: Property | 'limitations'): string;
}

/** The `target` of a node that runs no such target. */
export const NO_TARGET = 'no such target';

const NEEDS_MC_CONFIG = "it is not in the server's environment: give --mc-config the output of mc admin config get";

function whyNoKnowledge({ name, release, commit }: MinioNode): string | undefined {
  if (!release) return `node ${name} does not answer`;
  const known = RELEASES.get(release);
  if (!known) return `nothing is known of ${release}, and no other release speaks for it`;
  if (known.commit !== commit)
    return `commit ${commit || '(none)'} is not MinIO's own ${release}, so nothing is known of it`;
}

/** Joins what each node reports, mc's output and what is known of the node's own build. */
export function factsByNode(target: string, { info }: Observation, mcConfig?: McConfig): NodeFacts[] {
  const refused = 'refused' in info ? info.refused : undefined;
  const nodes: MinioNode[] = 'nodes' in info ? info.nodes : [{ name: 'the server' }];
  const environments = nodes.flatMap(({ environment }) => (environment ? [environment] : []));
  const outdated =
    mcConfig && environments.length > 0 && !environments.some((each) => agreesWith(mcConfig, target, each));
  const config = outdated ? undefined : mcConfig;
  const whyNoSetting = outdated
    ? "the --mc-config output disagrees with the server's environment: take it again"
    : config
      ? 'the --mc-config output lacks it: it needs both notify_webhook and api'
      : (refused ?? NEEDS_MC_CONFIG);

  return nodes.map((node) => {
    const isDown = !refused && !node.release;
    const environment = node.environment ?? config?.environment ?? {};
    const { enabled, ...setup } = isDown ? { enabled: undefined } : nodeSetup(target, environment, config);
    const noKnowledge = refused ?? whyNoKnowledge(node);
    const release = noKnowledge ? undefined : RELEASES.get(node.release ?? '');
    const loaded = 'targets' in info && !isDown ? info.targets.some((arn) => webhookId(arn) === target) : undefined;
    const absent = loaded === false || enabled === false;
    const identity = { distribution: release && KNOWN_DISTRIBUTION, release: node.release };
    return {
      name: node.name,
      delivery: absent
        ? { ...identity, target: NO_TARGET }
        : {
            ...identity,
            target: enabled || (loaded && nodes.length === 1) ? target : undefined,
            ...deliveryOf(setup, release),
          },
      limitations: absent ? undefined : limitationsOf(setup, release),
      whyUnknown(property) {
        if (absent && property !== 'distribution' && property !== 'release') return `target ${target} is not running`;
        const fromSettings = !isDown && (property === 'mode' || property === 'target');
        return fromSettings ? whyNoSetting : (noKnowledge ?? whyNoSetting);
      },
    };
  });
}

const FROM_THE_SERVER: Property[] = ['distribution', 'release', 'target', 'mode', 'queueLimit', 'queueStorage'];

/**
 * Whether the contract only adds a suffix such as `.hotfix.1a2b` to the release. A node does not report such suffixes.
 */
function addsSuffix(property: Property, stated: string, actual: string | undefined): boolean {
  return property === 'release' && stated.startsWith(`${actual}.`);
}

function auditProperty(property: Property, contract: Contract, nodes: NodeFacts[]): Finding {
  const finding = (result: Finding['result'], evidence: string) => ({ property, result, evidence });
  const stated = contract.stated[property];
  if (stated === undefined) return finding('fail', contract.problems[property] ?? '');
  const actual = (node: NodeFacts) => node.delivery[property];

  const differing = nodes.filter(
    (node) => actual(node) !== undefined && actual(node) !== stated && !addsSuffix(property, stated, actual(node)),
  );
  if (differing.length > 0) {
    const found = differing.map((node) => `${node.name} has ${actual(node)}`).join(', ');
    return finding('fail', `the contract says ${stated}, but ${found}`);
  }
  const unknown = nodes.find((node) => actual(node) !== stated);
  if (unknown) {
    const why = actual(unknown) ? `a node reports only ${actual(unknown)}` : unknown.whyUnknown(property);
    return finding('unverified', `${stated}; ${why}`);
  }
  const releases = [...new Set(nodes.map(({ delivery }) => delivery.release ?? ''))]
    .map((name) => (RELEASES.get(name)?.fromSource ? `${name} (from its source, not measured)` : name))
    .join(' and ');
  const basis = FROM_THE_SERVER.includes(property) ? `on ${count(nodes.length, 'node')}` : `as known of ${releases}`;
  // No API shows whether queue_dir is on persistent storage, so the pass is conditional.
  const condition = property === 'survivesRestart' && stated === 'true' ? ', while queue_dir itself is kept' : '';
  return finding('pass', `${stated}, ${basis}${condition}`);
}

function auditLimitations({ limitations: stated }: Contract, nodes: NodeFacts[]): Finding {
  const finding = (result: Finding['result'], evidence: string) => ({ property: 'limitations', result, evidence });
  const known = new Set(nodes.flatMap(({ limitations }) => Object.keys(limitations ?? {})));
  const undescribed = [...new Set([...known, ...Object.keys(stated)])].filter((name) => !stated[name]);
  if (undescribed.length > 0) {
    return finding('fail', `the contract describes no failure for ${undescribed.join(', ')}; audit --init drafts them`);
  }
  const unknown = nodes.find(({ limitations }) => !limitations);
  if (unknown) return finding('unverified', unknown.whyUnknown('limitations'));
  const foreign = Object.keys(stated).filter((name) => LIMITATION_NAMES.includes(name) && !known.has(name));
  if (foreign.length > 0)
    return finding('fail', `not true of this release and set-up: ${foreign.join(', ')}; remove them`);
  return finding('pass', `all ${known.size} known of this release and set-up are described`);
}

/** One finding for each property of the contract, and one for each pipeline's bucket. */
export function auditContract(contract: Contract, observation: Observation, mcConfig?: McConfig): Finding[] {
  const target = contract.stated.target ?? DEFAULT_TARGET;
  const nodes = factsByNode(target, observation, mcConfig);
  const rules = observation.buckets.map((bucket) => auditBucketRules(bucket, target));
  if (rules.length === 0) rules.push({ property: 'rules', result: 'unverified', evidence: 'no bucket is configured' });
  return [
    ...PROPERTY_NAMES.map((property) => auditProperty(property, contract, nodes)),
    auditLimitations(contract, nodes),
    ...rules,
  ];
}
