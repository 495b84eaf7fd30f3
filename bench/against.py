"""Compares two builds of unmoor on the zoo, to show what a change costs. They take turns in one run."""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from measuring import Cost, header, measure, row

FILES = ("saved_model", "model.keras")


def costs_of(builds: list[Path], model: Path, runs: int, output: Path) -> list[list[Cost]]:
    costs: list[list[Cost]] = [[] for _ in builds]
    for _ in range(runs):
        for build, its_costs in zip(builds, costs, strict=True):
            cost = measure([build, "convert", model, "-o", output], output=output)
            if not cost.succeeded:
                raise SystemExit(f"{build} does not convert {model}")
            its_costs.append(cost)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unmoor", type=Path, help="a release build")
    parser.add_argument("zoo", type=Path, help="what make_zoo.py wrote")
    parser.add_argument("other", type=Path, help="the release build to compare it with")
    parser.add_argument("--runs", type=int, default=21)
    args = parser.parse_args()

    print(header("Model", "This build", "The other", "Ratio", "Peak MB: this, the other"))
    builds = [args.unmoor.resolve(), args.other.resolve()]
    ratios = []
    with tempfile.TemporaryDirectory(dir=args.zoo.parent) as scratch:
        for model in (case / file for case in sorted(args.zoo.iterdir()) for file in FILES):
            costs = costs_of(builds, model, args.runs, Path(scratch, "out/model.onnx"))
            ours, other = (median(cost.seconds for cost in runs) for runs in costs)
            peaks = ", ".join(f"{max(cost.megabytes for cost in runs):.0f}" for runs in costs)
            ratios.append(ours / other)
            name = model.relative_to(args.zoo)
            print(row(name, f"{ours:.3g} s", f"{other:.3g} s", f"{ratios[-1]:.2f}", peaks), flush=True)
    print(f"\nThe geometric mean of the ratios is {geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
