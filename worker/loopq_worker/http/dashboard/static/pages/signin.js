import { h } from "../dom.js";
import { brand } from "../frame.js";

export function signInPage(refusal, enter) {
  const onsubmit = (event) => {
    event.preventDefault();
    const { token, remember } = event.target.elements;
    enter(token.value.trim(), remember.checked);
  };
  // The field has no name, so that no submission by the browser itself could put the token in an address.
  const field = { id: "token", type: "password", required: true, autofocus: true, autocomplete: "off" };
  return h(
    "main.signin",
    { "data-key": "signin" },
    h(
      "form.card",
      { onsubmit },
      h("div.brand", brand()),
      h("h1", "Sign in"),
      h(
        "p.muted",
        "Use the token that ",
        h("code", "loopq serve"),
        " printed, the value of ",
        h("code", "LOOPQ_TOKEN"),
        ", or a named token with the read scope.",
      ),
      h("label", { for: "token" }, "Token"),
      h("input", field),
      h("p.error", { role: "alert" }, refusal),
      h("label.check", h("input", { id: "remember", type: "checkbox" }), "Stay signed in on this device"),
      h("button.primary", "Sign in"),
    ),
  );
}
