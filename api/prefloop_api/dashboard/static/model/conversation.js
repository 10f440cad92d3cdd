// One conversation with several policies. Each reads the person's messages, and only its own replies.

import { path } from "../api.js";
import { draftStore } from "../drafts.js";
import { postForLines } from "../stream.js";

const asSent = ({ ending, tool_calls: calls, ...message }) => ({
  ...message,
  tool_calls: calls?.map(({ id, type, function: called }) => ({ id, type, function: called })),
});

/** A hub model or a folder has no name on the reward server, and is reached through the version that it led to. */
export const unpublishedBase = ({ lineage }) => (lineage.base_origin === "published" ? null : lineage.base);

export const repliesOf = (turn, model) => turn.replies[model] ?? [];

/** A turn may hold several of a model's messages, with its tools' results between them. */
export const awaits = (turn, model) => repliesOf(turn, model).at(-1)?.role !== "assistant";

export class Conversation {
  /** For each model that is writing, the turn that it answers and the way to stop it. */
  writing = new Map();
  /** For each model that failed, why. */
  errors = new Map();
  isKept = true;

  /** `signal` ends all writing. */
  constructor(version, signal, onChange) {
    Object.assign(this, { version, store: draftStore(`conversation ${version.id}`), signal, onChange });
    this.turns = this.store.read() ?? [];
  }

  keep() {
    // Once the person has left, the same page may be open again, and the draft is then that one's.
    if (!this.signal.aborted) this.isKept = this.store.write(this.turns);
  }

  #changed() {
    this.keep();
    this.onChange();
  }

  say(text) {
    this.turns.push({ text, replies: {} });
    this.#changed();
  }

  /** Forget the turns from `index` on. */
  cutAt(index) {
    this.stop();
    this.turns.splice(index);
    this.errors.clear();
    this.#changed();
  }

  stop() {
    for (const { stopper } of this.writing.values()) stopper.abort();
  }

  /** Give the results that were typed for the last reply's calls. */
  giveResults(model) {
    const replies = repliesOf(this.turns.at(-1), model);
    for (const { id, function: called, result = "" } of replies.at(-1).tool_calls) {
      replies.push({ role: "tool", content: result, tool_call_id: id, name: called.name });
    }
    this.#changed();
  }

  /** Have `model` answer, in order, each turn that it has yet to. */
  async catchUp(model, { system, ...options }) {
    if (this.writing.has(model)) return;
    const stopper = new AbortController();
    const signal = AbortSignal.any([this.signal, stopper.signal]);
    const history = system ? [{ role: "system", content: system }] : [];
    this.errors.delete(model);
    try {
      for (const turn of this.turns) {
        history.push({ role: "user", content: turn.text });
        const messages = () => repliesOf(turn, model).map(asSent);
        if (awaits(turn, model)) {
          this.writing.set(model, { turn, stopper });
          await this.#answer(turn, model, { ...options, messages: [...history, ...messages()] }, signal);
        }
        history.push(...messages());
      }
    } catch (error) {
      if (!signal.aborted) this.errors.set(model, error);
    }
    this.writing.delete(model);
    this.#changed();
  }

  async #answer(turn, model, request, signal) {
    const reply = { role: "assistant", content: "", reasoning_content: "", tool_calls: [], ending: null };
    const isStart = model === unpublishedBase(this.version);
    const url = path`dashboard/chat/${isStart ? this.version.id : model}`;
    this.onChange();
    for await (const piece of postForLines(url, { ...request, starting_model: isStart || null }, signal)) {
      reply.content += piece.content ?? "";
      reply.reasoning_content += piece.reasoning_content ?? "";
      reply.tool_calls.push(...(piece.tool_calls ?? []));
      reply.ending = piece.finish_reason;
      const hasBegun = reply.content || reply.reasoning_content || reply.tool_calls.length || reply.ending;
      if (hasBegun && awaits(turn, model)) (turn.replies[model] ??= []).push(reply);
      this.#changed();
    }
  }
}
