import argparse

from benchmarks.features import agents, capacity, scale, shapes

MEASURES = {
    function.__name__: function
    for function in (
        *(scale.memory, scale.million, scale.huge_operations, scale.open_gates),
        *(shapes.sizes, shapes.turns, shapes.cancel, shapes.networks),
        *(agents.transcripts, agents.conversations),
        *(capacity.workers, capacity.redis_cpu),
    )
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.features")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MEASURES)}; default: all")
for name in parser.parse_args().names or MEASURES:
    if name not in MEASURES:
        parser.error(f"there is no measure {name!r}")
    print(f"\n{name}: {MEASURES[name].__doc__}", flush=True)
    for what, figure in MEASURES[name]():
        print(f"  {what:<62} {figure}", flush=True)
