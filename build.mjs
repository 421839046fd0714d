// Makes dist/: the library's types, and one bundle of the library and the command, which so starts in half the time.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
// Types are `npm run typecheck`'s to check.
execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '--noCheck', '--emitDeclarationOnly'], {
  stdio: 'inherit',
});
rmSync('dist/jobs', { recursive: true });

const brokerClients = Object.keys(JSON.parse(readFileSync('package.json', 'utf8')).peerDependencies);

// What is imported on demand is loaded on demand.
const { metafile } = await build({
  entryPoints: ['jobs/main.ts', 'lib/index.ts'],
  outdir: 'dist',
  // As deep as the source, for the paths of sql/ and package.json.
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  // V8 keeps the code's text on the heap, and lets the heap grow to several times what it keeps, so comments cost memory.
  // Names are not shortened, for the sake of stack traces.
  minifyWhitespace: true,
  lineLimit: 120,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  // The AWS SDK is in it, since its later releases need a later Node. Only its ES modules load their credentials there.
  mainFields: ['module', 'main'],
  // These are not on a run's path.
  external: ['minio', 'pino', 'prom-client', 'pg-native', ...brokerClients],
  banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  metafile: true,
});

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((file) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []),
);
const notices = [...packages].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  const files = readdirSync(folder).filter((file) => /^(licen[sc]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...files.map((file) => readFileSync(`${folder}/${file}`, 'utf8'))].join(
    '\n\n',
  );
});
writeFileSync('dist/LICENSES.txt', notices.join('\n\n\n'));
