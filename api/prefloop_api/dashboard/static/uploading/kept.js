// How a file is to be read, as a draft. A browser cannot keep the file, so the draft waits until it is chosen again.

import { draftStore } from "../drafts.js";

const CHECKED_BYTES = 2 ** 20;

/** FNV-1a of the file's start, or null where it cannot be read. `crypto.subtle` is missing over plain HTTP. */
async function checksumOf(file) {
  const start = file.slice(0, CHECKED_BYTES);
  const bytes = await start.arrayBuffer().catch(() => null);
  return bytes && new Uint8Array(bytes).reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0x811c9dc5);
}

/** Files out of one archive can share a name, a size and a time, so their content must agree as well. */
export function keptReading(file) {
  const [store, summing] = [draftStore(`reading ${file.size} ${file.lastModified} ${file.name}`), checksumOf(file)];
  return {
    mayExist: () => store.read() !== null,
    async read() {
      const [checksum, kept] = [await summing, store.read()];
      return checksum !== null && kept?.checksum === checksum ? kept.reading : null;
    },
    async write(reading) {
      const checksum = await summing;
      if (reading && Object.values(reading.options).some(Boolean)) store.write({ checksum, reading });
      else store.clear();
    },
  };
}
