// The inbox. A card stays where it is once shown, and new ones join at the end.

import { get, may } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { gateCard } from "../gate.js";
import { redraw } from "../live.js";
import { empty, heading, pager } from "../parts.js";

const MAX_CARDS = 100;

export function approvalsPage({ parameters }) {
  const cards = new Map();
  let [page, open] = [null, new Set()];

  function clear() {
    for (const id of cards.keys()) if (!open.has(id)) cards.delete(id);
    redraw();
  }

  return {
    title: () => "Approvals",
    async load() {
      page = await get("gates", { after: parameters.after });
      open = new Set(page.items.map((gate) => gate.gate_id));
      for (const gate of page.items) cards.set(gate.gate_id, gate);
      if (cards.size > MAX_CARDS) clear();
    },
    draw({ status }) {
      const waiting = status.gates
        ? `${count(status.gates, "gate waits", "gates wait")}, oldest first.`
        : "No gate is open.";
      const detail = [waiting, !may("approve") && " This token lacks the approve scope, so it can only look."];
      const aside = h("button", { onclick: clear, disabled: cards.size === open.size }, "Clear resolved");
      return h(
        "div.stack.narrow",
        heading("Approvals", { detail, aside }),
        [...cards.values()].map((gate) => gateCard(gate, !open.has(gate.gate_id))),
        !cards.size &&
          h(
            "div.card",
            empty(
              "Nothing to approve",
              "A step that needs a capability, or a driver's question, appears here at once.",
            ),
          ),
        pager("approvals", parameters, page),
      );
    },
  };
}
