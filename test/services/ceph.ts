import { randomUUID } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { uniqueName } from './aws.js';
import { connectToStore, type Store } from './minio.js';
import { freePort, runProgram, startServer, temporaryDirectory } from './process.js';
import { findProgram, type Program } from './programs.js';

/** One monitor, one OSD that keeps its data in memory, and no authentication between the daemons. */
const configuration = (home: string, fsid: string, monitorPort: number, s3Port: number) => `
[global]
fsid = ${fsid}
mon host = [v2:127.0.0.1:${monitorPort}]
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind msgr1 = false
auth cluster required = none
auth service required = none
auth client required = none
keyring = /dev/null
# The default needs authentication, and the gateway would hang.
ms mon client mode = crc
run dir = ${home}
crash dir = ${home}
admin socket = ""
log file = ${home}/$name.log
mon cluster log file = ${home}/cluster.log
osd pool default size = 1
osd pool default min size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
mon allow pool size one = true
mon data avail crit = 1
paxos propose interval = 0.01
paxos min wait = 0.01
rgw rados pool pg num min = 1
[mon]
public addr = v2:127.0.0.1:${monitorPort}
mon data = ${home}/mon
[osd]
osd data = ${home}/osd
osd objectstore = memstore
osd class update on start = false
[client.rgw]
rgw data = ${home}/rgw
rgw frontends = beast endpoint=127.0.0.1:${s3Port}
rgw thread pool size = 16
rgw enable gc threads = false
# A topic with a password can only be made over HTTPS, which a header may then claim.
rgw trust forwarded https = true
`;

/** Sends a bucket's creations and removals to a URL. */
async function subscribe({ request }: Store, bucket: string, url: string) {
  const topic = {
    Action: 'CreateTopic',
    Name: uniqueName('topic'),
    'Attributes.entry.1.key': 'push-endpoint',
    'Attributes.entry.1.value': url,
    'Attributes.entry.2.key': 'OpaqueData',
    'Attributes.entry.2.value': 'from-the-topic',
  };
  const headers = { 'content-type': 'application/x-www-form-urlencoded', 'x-forwarded-proto': 'https' };
  const made = await request('POST', '/', { headers, body: String(new URLSearchParams(topic)) });
  const [, arn] = /<TopicArn>(.*?)</.exec(made.body);
  const events = '<Event>s3:ObjectCreated:*</Event><Event>s3:ObjectRemoved:*</Event>';
  const rule = `<TopicConfiguration><Id>uploads</Id><Topic>${arn}</Topic>${events}</TopicConfiguration>`;
  await request('PUT', `/${bucket}?notification=`, {
    body: `<NotificationConfiguration>${rule}</NotificationConfiguration>`,
  });
}

/** The smallest Ceph with an S3 gateway, on loopback. DeleteObjects on a bucket with a rule aborts Debian 12's gateway. */
export async function startCeph() {
  const home = temporaryDirectory('ceph');
  const [monitorPort, s3Port] = [await freePort(), await freePort()];
  const [fsid, osd] = [randomUUID(), randomUUID()];
  for (const folder of ['mon', 'osd', 'rgw']) mkdirSync(join(home, folder));
  const env = { CEPH_CONF: join(home, 'ceph.conf') };
  writeFileSync(env.CEPH_CONF, configuration(home, fsid, monitorPort, s3Port));
  const run = async (program: Program, ...args: string[]) => runProgram(await findProgram(program), args, { env });
  const daemons = [];
  async function start(program: Program, args: string[], ready?: () => unknown) {
    daemons.push(await startServer(await findProgram(program), [...args, '-f'], { env, ready }));
  }

  const endpoint = `http://127.0.0.1:${s3Port}`;
  const map = join(home, 'monmap');
  await run('monmaptool', '--create', '--fsid', fsid, '--addv', 'a', `[v2:127.0.0.1:${monitorPort}]`, map);
  await run('ceph-mon', '--mkfs', '-i', 'a', '--monmap', map);
  await start('ceph-mon', ['-i', 'a']);
  await run('ceph', 'osd', 'new', osd);
  await run('ceph-osd', '-i', '0', '--mkfs', '--osd-uuid', osd);
  await start('ceph-osd', ['-i', '0'], async () => (await run('ceph', 'osd', 'stat')).includes('1 up'));
  await start('radosgw', ['-n', 'client.rgw'], () => fetch(endpoint));

  async function addUser(tenant?: string) {
    const keys = { accessKey: uniqueName('key'), secretKey: 'test-secret-key' };
    const user = ['--uid', 'test', '--display-name', 'test', ...(tenant ? ['--tenant', tenant] : [])];
    await run('radosgw-admin', 'user', 'create', ...user, '--access-key', keys.accessKey, '--secret', keys.secretKey);
    const store = connectToStore(endpoint, undefined, keys);
    return { ...store, subscribe: (bucket: string, url: string) => subscribe(store, bucket, url) };
  }
  return {
    ...(await addUser()),
    /** The same store, as a user of a new tenant sees it. */
    addTenant: addUser,
    async stop() {
      await Promise.all(daemons.map((daemon) => daemon.kill()));
      await rm(home, { recursive: true, force: true });
    },
  };
}
