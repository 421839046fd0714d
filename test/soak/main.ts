// Real MinIO, Postgres, relay and job under seeded faults, and then an audit: npm run soak [-- SECONDS [SEED]]
import { build } from '../services/binary.js';
import { requireNamespaces } from '../services/network.js';
import { soakFourNodes } from './four-nodes.js';
import { soak } from './soak.js';

const HEADINGS = {
  misledByMinio: "Excused, since MinIO's own sequencers misled",
  forgotten:
    'Excused, since a killed process, a crashed Postgres or a reader that let go of its queue forgot the event',
  unsteady: 'Excused, since MinIO answers HEAD for the key with 200 or 404 by chance',
  announcedNotStored: 'Versions that were announced and are not stored',
  latestDiffers: 'Keys whose latest version is not the last event by sequencer',
};

const [seconds, seed] = [Number(process.argv[2] ?? 120), Number(process.argv[3] ?? Date.now() % 1e9)];
if (!(seconds > 0 && seconds <= 86_400) || !Number.isInteger(seed)) {
  console.error('Give a time of up to 86400 seconds for each of the six soaks, and then a whole number as the seed.');
  process.exit(2);
}
await requireNamespaces().catch((error) => {
  console.error(`The soak cannot start its four MinIO nodes. ${error.message}`);
  process.exit(2);
});

const tell = (text: string) => console.log(text.replace(/^/gm, '  '));
await build();
const SOAKS = {
  'One node': soak,
  'One node and RabbitMQ': (options) => soak({ ...options, broker: true }),
  'Four nodes': soakFourNodes,
};
for (const [nodes, run] of Object.entries(SOAKS)) {
  for (const versioned of [false, true]) {
    console.log(`${nodes}, ${versioned ? 'versioned' : 'unversioned'} bucket, ${seconds} s, seed ${seed}`);
    const { counts, problems, apart, histories } = await run({ seconds, seed, versioned, tell });
    for (const history of histories) tell(history);
    tell(JSON.stringify(counts));
    for (const [name, findings] of Object.entries(apart))
      tell([`${HEADINGS[name]}: ${findings.length}`, ...findings.map(({ text }) => text)].join('\n  '));
    tell(problems.length === 0 ? 'The audit passed.' : problems.map((line) => `WRONG: ${line}`).join('\n'));
    if (problems.length > 0) process.exitCode = 1;
  }
}
