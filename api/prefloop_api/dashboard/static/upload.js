// Sending a file.

import { ApiError, PATIENT, authorization, noAnswer, refusal } from "./api.js";

const STALL_SECONDS = 30;
const READ_BYTES_A_SECOND = 2 ** 20; // far slower than any server reads

/** A browser holds a file as it was when it was chosen, and cannot read it once it has changed. */
async function whyUnsent(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
    return noAnswer();
  } catch {
    const message = "The browser cannot read this file: it has changed or moved since you chose it, or is a folder.";
    return new ApiError(0, { message, code: "file_changed" });
  }
}

/**
 * Posts `file` with `fields`. A large file may take any time, so the limit is on standing still. Where `signal` aborts,
 * its reason is thrown. Unlike fetch, XMLHttpRequest tells how much of a body has been sent.
 */
export function upload(url, file, fields, { headers, signal, onProgress }) {
  const [call, body] = [new XMLHttpRequest(), new FormData()];
  for (const [name, value] of Object.entries({ ...fields, file })) body.set(name, value);
  let timer;
  return new Promise((resolve, reject) => {
    const stop = (error) => {
      reject(error);
      call.abort();
    };
    const allow = (seconds, message) => {
      clearTimeout(timer);
      timer = setTimeout(() => stop(new ApiError(0, { message })), seconds * 1000);
    };
    const sent = (share) => {
      if (share < 1) allow(STALL_SECONDS, `The upload stood still for ${STALL_SECONDS} seconds, and was stopped.`);
      else allow(PATIENT.seconds + file.size / READ_BYTES_A_SECOND, "The file was sent, but no answer came.");
      onProgress?.(share);
    };
    signal.throwIfAborted();
    signal.addEventListener("abort", () => stop(signal.reason));
    call.open("POST", url);
    for (const [name, value] of Object.entries({ ...authorization(), ...headers })) call.setRequestHeader(name, value);
    call.responseType = "text";
    call.upload.onprogress = (event) => sent(event.loaded / event.total);
    call.onerror = () => whyUnsent(file).then(reject);
    call.onload = () => (call.status < 300 ? resolve(call.response) : reject(refusal(call.status, call.response)));
    call.send(body);
    sent(0);
  })
    .then(JSON.parse)
    .finally(() => clearTimeout(timer));
}
