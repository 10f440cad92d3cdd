// Asking for the key.

import { ApiError, storeKey } from "../api.js";
import { h, sentence } from "../dom.js";
import { attempt } from "../parts/basics.js";
import { readSession } from "../session.js";

const FITS_A_HEADER = /^[ -~]+$/;

export function signInPage(onSignedIn) {
  const key = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const [button, outlet] = [h("button.primary", "Sign in"), h("div")];

  async function signIn() {
    const typed = key.value.trim();
    if (!FITS_A_HEADER.test(typed) || !(await readSession(typed)).role) {
      throw new ApiError(401, { message: "This is not the admin key or the read-only key." });
    }
    storeKey(typed, { remember: remember.checked });
    onSignedIn();
  }

  function onsubmit(event) {
    event.preventDefault();
    attempt(button, outlet, signIn);
  }

  return h(
    "form.card.stack.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.subtitle", sentence("This server needs a key. On the server, `prefloop keys` shows them.")),
    h("label.field", h("span", "Key"), key),
    h("label.check", remember, "Stay signed in on this device"),
    outlet,
    button,
  );
}
