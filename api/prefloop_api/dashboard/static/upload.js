// Sending a file.

import { authorization, noAnswer, refusal } from "./api.js";

/** Unlike fetch, XMLHttpRequest tells how much of a body has been sent. */
export function upload(url, form, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", url);
    for (const [name, value] of Object.entries(authorization())) call.setRequestHeader(name, value);
    call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onerror = () => reject(noAnswer());
    call.onload = () => {
      if (call.status < 300) resolve(JSON.parse(call.responseText));
      else reject(refusal(call.status, call.responseText));
    };
    call.send(form);
  });
}
