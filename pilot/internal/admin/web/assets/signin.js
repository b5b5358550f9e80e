// The form that is shown when the server wants credentials.

import { token } from "./client.js";
import { h } from "./dom.js";
import { capitalize } from "./format.js";

/** @param {import("./client.js").StatusError} refusal */
export function signInForm(refusal) {
  const explain = token.get() || refusal.status === 403;
  return h("form.card.narrow", { id: "sign-in" },
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "This server shows its state only to those with a token. The browser forgets yours when you close the tab."),
    !isSecureContext && h("p.note.warn", {}, "This connection is not encrypted, so the token can be read on its way."),
    h("label", { for: "token" }, "Token"),
    h("input", {
      id: "token",
      name: "token",
      type: "password",
      required: true,
      autocomplete: "off",
      pattern: "\\s*[!-~]+\\s*",
      title: "A token has only ASCII characters, and no spaces.",
    }),
    h("button.primary", {}, "Sign in"),
    explain && h("p.note.bad", { role: "alert" }, capitalize(refusal.message)));
}
