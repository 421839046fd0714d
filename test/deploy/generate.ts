import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './files.js';
import { baseFiles, ruleFiles, settingsFile } from './generated.js';

// Writes the generated files in cron/: npm run manifests

// The settings come first, since rendering the chart reads them.
for (const make of [settingsFile, ruleFiles, baseFiles])
  for (const [path, text] of Object.entries(await make())) writeFileSync(join(ROOT, path), text);
