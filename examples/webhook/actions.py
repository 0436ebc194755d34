"""The side effect that must not happen twice."""

from loopq import action


@action
def record(order: int, cents: int) -> dict[str, int]:
    with open("out/payments.csv", "a") as payments:
        payments.write(f"{order},{cents}\n")
    return {"recorded": order}


if __name__ == "__main__":
    record.main()
