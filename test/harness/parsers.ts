import { writeFileSync } from 'node:fs';
import { readKeyList } from '../../lib/engine/key-list.js';
import { parseNotification } from '../../lib/messages/parse.js';
import { formEncode } from '../../lib/model/keys.js';
import { readMcConfig } from '../../lib/standard/audit/mc-config.js';
import { parseListing } from '../../lib/store/listing-page.js';
import { parseDuration } from '../../lib/support/duration.js';
import { parseAddress } from '../../lib/support/http-server.js';
import { readDocuments } from '../../lib/support/json-documents.js';
import { parseTime } from '../../lib/support/parse-time.js';
import { readTextChunks } from '../../lib/support/text-file.js';
import { minioRecord } from './records.js';

export function listingOf(keys: string[], encoded: boolean): string {
  const spell = encoded ? formEncode : (key) => key.replace(/[&<>"'\r\n\t]/g, (mark) => `&#${mark.charCodeAt(0)};`);
  const entries = keys.map(
    (key) =>
      `<Contents><Key>${spell(key)}</Key><LastModified>2026-03-10T12:00:00.000Z</LastModified><ETag>&#34;e&#34;</ETag></Contents>`,
  );
  const encoding = encoded ? '<EncodingType>url</EncodingType>' : '';
  return `<ListBucketResult><IsTruncated>false</IsTruncated>${entries.join('')}${encoding}</ListBucketResult>`;
}

/** Every reader of outside text, each with a sample that it accepts. Those of files write theirs to `file`. */
export function parsers(file: string): [name: string, parse: (text: string) => unknown, sample: string][] {
  const saved = (read: (path: string) => Promise<unknown>) => (text: string) => {
    writeFileSync(file, text);
    return read(file);
  };
  const keyList = saved((path) => readKeyList(path, 'b'));
  const messages = saved(async (path) => {
    for await (const _group of readDocuments(readTextChunks(path)));
  });
  const notification = JSON.stringify({ Records: [minioRecord('b', 'a b/é')] });
  const eventBridge = { source: 'aws.s3', 'detail-type': 'Object Created', time: '2026-03-10T12:00:00Z' };
  const detail = { bucket: { name: 'b' }, object: { key: 'k', etag: 'e' } };
  return [
    ['a notification', parseNotification, notification],
    ['one inside SNS', parseNotification, JSON.stringify({ Type: 'Notification', Message: notification })],
    ['an EventBridge event', parseNotification, JSON.stringify({ ...eventBridge, detail })],
    ['a listing', parseListing, listingOf(['a b', 'é'], true)],
    ['a file of messages', messages, `${notification}\n{\n  "a": [\n1]\n}\n`],
    ['a key a line', keyList, 's3://b/first key\nb\n'],
    ['a CSV of keys', keyList, 'size,key\n1,"a/b"\n2,c\n'],
    ['a JSON array of keys', keyList, '["a", {"key": "b"}]'],
    ['a duration', parseDuration, '1h 30m'],
    ['a time', (text) => parseTime(text, '--from', 1e12), '2026-03-10 14:00:00.5 +03:00'],
    ['an address', parseAddress, '[::1]:8080'],
    ["mc's settings", saved(readMcConfig), '# MINIO_A=b\nnotify_webhook:1 endpoint="a b" queue_limit=0\n'],
  ];
}
