"""Runs the node tests that the `onnx` package generates: all of them, or those of the ops that are named.

    python -m tools.onnx_node_tests [OP ...] [--device reference] [--form free] [--refusals]

It fails if any case gives a wrong value, or an error other than `UnsupportedError`.
"""

import argparse
from collections import Counter

import oarlock
from tests.onnx.node_tests import FAMILIES, FORMS, cases_of, check, family_of, in_form, is_counted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--form", choices=FORMS, default="given", help=in_form.__doc__)
    parser.add_argument("--refusals", action="store_true", help="also list the cases that are refused, and why")
    options = parser.parse_args()
    counts = Counter(passed=0, drawn=0, refused=0, failed=0)
    for family in map(family_of, options.ops or FAMILIES):
        for case in filter(is_counted, cases_of(family)):
            try:
                counts[check(in_form(case, options.form), options.device)] += 1
            except Exception as error:
                outcome = "refused" if isinstance(error, oarlock.UnsupportedError) else "failed"
                counts[outcome] += 1
                if outcome == "failed" or options.refusals:
                    print(f"{outcome} {case.name}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
    print(f"Of {counts.total()} cases:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    raise SystemExit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
