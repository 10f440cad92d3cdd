// A call whose answer comes line by line, as JSON.

import { ApiError, PATIENT, authorization, noAnswer, refusal } from "./api.js";

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const whole = (rest + value).split("\n");
    rest = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}

/** Yields each line. It is a silence that times out, not the whole. Where `signal` aborts, its reason is thrown. */
export async function* postForLines(url, body, signal) {
  const silence = new AbortController();
  const patience = () => setTimeout(() => silence.abort(), PATIENT.seconds * 1000);
  let timer = patience();
  try {
    const response = await fetch(url, {
      method: "POST",
      body: JSON.stringify(body),
      headers: { "Content-Type": "application/json", ...authorization() },
      signal: AbortSignal.any([signal, silence.signal]),
    });
    if (!response.ok) throw refusal(response.status, await response.text());
    for await (const line of lines(response.body)) {
      signal.throwIfAborted();
      if (line.error) throw new ApiError(line.error.status, line.error);
      if (line.end) return;
      clearTimeout(timer);
      timer = patience();
      yield line;
    }
    throw noAnswer();
  } catch (error) {
    signal.throwIfAborted();
    throw error instanceof ApiError ? error : noAnswer();
  } finally {
    clearTimeout(timer);
  }
}
