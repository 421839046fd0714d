// Prints the path of a program, installing it first if need be: tsx test/services/which.ts NAME [VERSION]
import { findProgram, type Program } from './programs.js';

const [name, version] = process.argv.slice(2);
try {
  console.log(await findProgram(name as Program, { version }));
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
