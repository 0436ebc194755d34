"""A chat client. The conversation lives in the store, so you can leave and come back to it by name."""

import argparse
import sys
import time
from typing import Any

from loopq import Gate, LoopqError, Producer, Receipt

PROTOCOL = "chat@1"
POLL_SECONDS = 0.05


def safe(text: str) -> str:
    """A model's text must not drive the terminal, or hide part of what you approve."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)


def reply(producer: Producer, gate: Gate) -> None:
    if gate.kind == "question":
        producer.answer(gate, input(safe(f"{gate.arguments['question']}\nanswer> ")))
        return
    choice = input(safe(f"{gate.action} {gate.arguments_json}\nallow? [y]es, [a]lways, [N]o> ")).strip().lower()
    if choice in ("y", "yes", "a", "always"):
        producer.approve(gate, always=choice.startswith("a"))
    else:
        producer.deny(gate)


def follow(producer: Producer, receipt: Receipt[Any]) -> None:
    """Show a turn's tokens as they come, and put its gates to the user."""
    if not receipt.served:
        print("(waiting for a worker: start `loopq worker --action-bindings bindings.json`)")
    cursor, speaking = "start", None  # the step whose line is unfinished
    while True:
        # Lines are stored before the state that follows them, so this order misses none.
        outcome = producer.outcome(receipt.command_id)
        for line in producer.logs(receipt.command_id, after=cursor):
            cursor = line.cursor
            if line.data and "token" in line.data:
                if speaking not in (None, line.step):
                    print()
                speaking = line.step
                print(safe(str(line.data["token"])), end="", flush=True)
        if speaking is not None and (outcome.done or outcome.status == "waiting"):
            speaking = None
            print()
        if outcome.done:
            break
        if outcome.status == "waiting" and (gate := producer.loop(receipt.loop_id).gate()):
            reply(producer, gate)
        time.sleep(POLL_SECONDS)
    if not outcome.ok:
        print(safe(f"({outcome.status}: {outcome.message})"))


def chat(producer: Producer, name: str) -> None:
    loop = producer.loop(name, protocol=PROTOCOL)
    while True:
        if text := input("you> ").strip():
            receipt = loop.compact() if text == "/compact" else loop.say(text)
            try:
                follow(producer, receipt)
            except KeyboardInterrupt:
                producer.cancel(receipt.command_id)
                print("\n(interrupted)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the conversation's name")
    try:
        with Producer() as producer:
            chat(producer, parser.parse_args().name)
    except (EOFError, KeyboardInterrupt):
        print()
    except LoopqError as error:
        sys.exit(str(error))
