// Passing messages, and questions before what cannot be undone.

import { h } from "./dom.js";

export function toast(text, tone = "good") {
  const element = h("div.toast", { class: tone }, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 10_000);
}

/** Gives true if the reader chose `verb`. The focus starts on the safe choice. */
export function confirmed({ title, text, verb, danger }) {
  const buttons = h(
    "div.buttons",
    h("button", { value: "", autofocus: true }, "Go back"),
    h("button", { value: "yes", class: danger ? "danger solid" : "primary" }, verb),
  );
  const dialog = h(
    "dialog",
    { "aria-label": verb },
    h("form", { method: "dialog" }, h("h2", title), h("p", text), buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
