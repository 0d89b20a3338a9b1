"""Runs cases on packed sequences through oarlock, and reports the values and the offsets that differ from Paddle's.

python -m tools.differential.paddle_sequences.compare FOLDER [--device reference]
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import oarlock
from tools.differential.compare import Case


class PackedCase(Case):
    def __init__(self, folder: Path, device: str) -> None:
        super().__init__(folder, {"device": device})
        for feed, offsets in zip(self.feeds, self.settings["input_offsets"]):
            feed |= {name: oarlock.Packed(feed[name], levels) for name, levels in zip(feed, offsets) if levels}

    def _check_output(self, n: int, by_run: list) -> Iterator[str]:
        yield from super()._check_output(n, by_run)
        for run, (got, wanted) in enumerate(zip(by_run, self.settings["output_offsets"])):
            if (levels := got.levels if isinstance(got, oarlock.Packed) else []) != wanted[n]:
                yield f"{self._label(n)}: run {run}: got the offsets {levels}, want {wanted[n]}"
                return


def mismatches(folder: Path, device: str) -> list[str]:
    return list(PackedCase(folder, device).infer())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    found = {path.parent.name: mismatches(path.parent, args.device) for path in sorted(args.cases.rglob("case.json"))}
    for name, lines in found.items():
        for line in lines:
            print(name, line)
    print(f"{sum(not lines for lines in found.values())} of {len(found)} cases pass on {args.device}")
    return int(any(found.values()) or not found)


if __name__ == "__main__":
    sys.exit(main())
