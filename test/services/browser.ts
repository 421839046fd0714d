import { chromium } from 'playwright-core';
import { findProgram } from './programs.js';

export async function startBrowser() {
  return chromium.launch({ executablePath: await findProgram('chromium'), args: ['--disable-gpu', '--disable-quic'] });
}
