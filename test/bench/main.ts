// Measures the built binary on real MinIO and Postgres: npm run bench [-- [--tiny] NAME...]
import { cpus, loadavg, totalmem } from 'node:os';
import { build } from '../services/binary.js';
import { backlog, feeds } from './feeds.js';
import { startFixture } from './fixture.js';
import { history, markers, routing, upgrade } from './growth.js';
import { hot } from './hot-key.js';
import { dated, ids } from './layouts.js';
import { dates, flat, garage, ledger, million, older, pipelines, rclone, released, removals } from './listing.js';
import { IS_TINY } from './measure.js';
import { pods, synthetic } from './pods.js';
import { scrape } from './scrape.js';
import { help, record, relay, repair } from './sending.js';
import { check, table } from './table.js';
import { flood, watch } from './watch.js';

const BENCHMARKS = {
  ...{ help, rclone, removals, older, flat, million, pipelines, dates, pods, synthetic, repair, relay, record, ledger },
  ...{ markers, history, routing, upgrade, watch, flood, feeds, backlog, check, table, scrape },
  ...{ dated, ids, hot, garage, released },
};

const chosen = process.argv.slice(2).filter((argument) => argument !== '--tiny');
const names = chosen.length > 0 ? chosen : Object.keys(BENCHMARKS);
const unknown = names.find((name) => !Object.hasOwn(BENCHMARKS, name));
if (unknown) {
  console.error(`There is no benchmark "${unknown}": choose among ${Object.keys(BENCHMARKS).join(', ')}.`);
  process.exit(2);
}

const [fixture] = await Promise.all([startFixture(), build()]);
const machine = `${cpus().length} cores (${cpus()[0].model}), ${Math.round(totalmem() / 2 ** 30)} GiB`;
console.log(`${machine}, Node ${process.version}, load ${loadavg()[0].toFixed(1)} at the start`);
try {
  for (const name of names) {
    for await (const { work, figure, target, met } of BENCHMARKS[name](fixture)) {
      if (IS_TINY) continue;
      console.log(`${work}\n  ${figure}${target ? `; ${target}: ${met ? 'met' : 'MISSED'}` : ''}`);
      if (met === false) process.exitCode = 1;
    }
    if (IS_TINY) console.log(`${name} works`);
  }
} finally {
  await fixture.stop();
}
