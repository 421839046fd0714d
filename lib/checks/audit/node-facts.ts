import type { MinioNode } from '../../store/minio-admin.js';
import { webhookId } from './bucket-rules.js';
import type { Delivery, Property } from './contract.js';
import { limitationsOf } from './limitations.js';
import type { McConfig } from './mc-config.js';
import { agreesWith, nodeSetup } from './node-setup.js';
import type { Observation } from './observe.js';
import { deliveryOf, KNOWN_DISTRIBUTION, RELEASES } from './releases.js';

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
