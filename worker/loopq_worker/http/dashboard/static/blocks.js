// The blocks of a message or a command.

import { h } from "./dom.js";
import { words } from "./format.js";
import { jsonBlock } from "./json.js";
import { name } from "./parts.js";

export function blockView(block) {
  switch (block.type) {
    case "text":
    case "refusal":
      return block.text && h("p.prose", { dir: "auto" }, block.text);
    case "thinking":
      return h("details", h("summary", "Thinking"), h("p.prose.muted", block.text));
    case "tool_use":
      return h("div.call", h("p", "Calls ", h("code", name(block.action))), jsonBlock(block.arguments, "Arguments"));
    case "tool_result":
      return h(
        "div.result",
        { class: block.failed && "bad" },
        block.failed && h("strong", "Failed"),
        block.content.map(blockView),
      );
    default:
      return h("p.muted", `${words(block.type)} (${block.media_type || "no media type"}), not shown`);
  }
}
