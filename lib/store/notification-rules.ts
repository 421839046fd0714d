import { XMLParser } from 'fast-xml-parser';
import { formDecode, formEncode } from '../model/keys.js';
import type { NotificationRule } from '../model/rules.js';
import type { Store } from './store.js';
import { ignoreRefusal } from './store-error.js';
import { decodeEntities } from './xml.js';

interface RuleXml {
  Id?: string;
  Queue?: string;
  Topic?: string;
  CloudFunction?: string;
  Event?: string[];
  Filter?: { S3Key?: { FilterRule?: { Name?: string; Value?: string }[] } };
}

const RULE_ELEMENTS = ['QueueConfiguration', 'TopicConfiguration', 'CloudFunctionConfiguration'];

const parser = new XMLParser({
  parseTagValue: false,
  trimValues: false,
  processEntities: false,
  isArray: (name) => [...RULE_ELEMENTS, 'Event', 'FilterRule'].includes(name),
});

function toRule(rule: RuleXml): NotificationRule {
  const filter = (name: string) =>
    decodeEntities(rule.Filter?.S3Key?.FilterRule?.find(({ Name }) => Name?.toLowerCase() === name)?.Value ?? '');
  const target = rule.Queue ?? rule.Topic ?? rule.CloudFunction ?? '';
  // Ceph treats a rule that names no events as a rule for all events.
  const events = rule.Event?.map((event) => event.trim()) ?? ['s3:ObjectCreated:*', 's3:ObjectRemoved:*'];
  return { target: decodeEntities(target.trim()), events, prefix: filter('prefix'), suffix: filter('suffix') };
}

/** How to correct a filter, if needed. AWS accepts `day=1/` but never matches it: unsafe characters must be encoded. */
function correctionOf(text: string): string | undefined {
  const decoded = formDecode(text);
  if (decoded !== undefined && /^[\w!.*'()/%+-]*$/.test(text)) return undefined;
  return `write ${text} as ${formEncode(decoded ?? text).replaceAll('%2F', '/')}`;
}

function decodeRule(rule: NotificationRule): NotificationRule {
  const { prefix, suffix } = rule;
  const misspelt = [prefix, suffix].flatMap((text) => correctionOf(text) ?? []).join(', and ');
  const decode = (text: string) => formDecode(text) ?? text;
  return { ...rule, prefix: decode(prefix), suffix: decode(suffix), ...(misspelt && { misspelt }) };
}

/** EventBridge gets every event, and filters them by rules of its own. */
const EVENT_BRIDGE: NotificationRule = {
  target: 'EventBridge',
  events: ['s3:ObjectCreated:*', 's3:ObjectRemoved:*', 's3:LifecycleExpiration:*'],
  prefix: '',
  suffix: '',
};

/**
 * Which of the bucket's events the store announces, and to which targets. Undefined when the store denies the request,
 * lacks the route, or ignores the query and lists the bucket.
 */
export async function readNotificationRules(store: Store): Promise<NotificationRule[] | undefined> {
  return (await readNamedRules(store))?.map(({ rule }) => rule);
}

/** The same, each with the id that its events carry. */
export async function readNamedRules({ http, bucket, traits }: Store) {
  const reply = await http
    .request({ method: 'GET', path: `/${bucket}`, query: { notification: '' }, action: 's3:GetBucketNotification' })
    .catch(ignoreRefusal);
  if (!reply?.body.includes('<NotificationConfiguration')) return undefined;
  const configuration: Record<string, RuleXml[]> = parser.parse(reply.body).NotificationConfiguration || {};
  const rules = RULE_ELEMENTS.flatMap((element) => configuration[element] ?? []).map((xml) => {
    const rule = traits.encodesRules ? decodeRule(toRule(xml)) : toRule(xml);
    if (traits.globsRules) rule.wildcards = true;
    return { id: decodeEntities(xml.Id ?? ''), rule };
  });
  return configuration.EventBridgeConfiguration === undefined ? rules : [...rules, { id: '', rule: EVENT_BRIDGE }];
}
