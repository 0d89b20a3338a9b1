"""Fuzzes a reader, or everything behind it, with atheris (`pip install atheris`), starting from the tests' fixtures.

    python -m tools.fuzz {legacy,pir,mindir,onnx} [--device DEVICE] [--seconds 300] [LIBFUZZER_OPTION ...]

Without `--device`, files are only opened. With it they are also planned and run. Anything but a result or an
OarlockError is a finding: the first input for each place that fails is kept in --findings, and `--replay FILE` runs it
again. libFuzzer itself stops at a crash or a hang, and keeps that input in the same folder.
"""

import argparse
import contextlib
import random
import resource
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

MEMORY_CAP = 4 << 30  # Bytes of address space.


class Fuzzer:
    """An input is two bytes that choose a sample and which of its files to replace, then the replacement."""

    def __init__(self, format_: str, device: str | None, findings: Path) -> None:
        with atheris.instrument_imports(include=["oarlock"], exclude=["oarlock.backends"]):
            import oarlock.importers.mindir
            import oarlock.importers.onnx
            import oarlock.importers.paddle

            oarlock.importers.onnx.rules.load_all()
        from tests.safety import damage

        self._oarlock, self._damage, self._device, self._findings = oarlock, damage, device, findings
        self._format, self._samples = format_, damage.samples(format_)[:256]

    def write_corpus(self, folder: Path) -> None:
        for n, sample in enumerate(self._samples):
            for is_params, data in enumerate([sample.program, sample.params]):
                if data and not (is_params and self._device):
                    (folder / f"{n}-{is_params}").write_bytes(bytes([n, is_params]) + data)

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes:
        rng, head, body = random.Random(seed), data[:2], data[2:]
        if rng.random() < (0.95 if self._device else 0.3):
            with contextlib.suppress(Exception):  # It does not parse.
                return (head + self._damage.edited(self._format, body, rng))[:max_size]
        return head + atheris.Mutate(body, max_size - 2)

    def run(self, data: bytes) -> None:
        if len(data) < 2:
            return
        sample = self._samples[data[0] % len(self._samples)]
        files = (sample.program, data[2:]) if data[1] else (data[2:], sample.params)
        if self._device:
            self._damage.outcome(*files, sample.inputs, self._device)
        else:
            with contextlib.suppress(self._oarlock.OarlockError):
                self._oarlock.importers.open_source(*files).check_supported()

    def run_and_record(self, data: bytes) -> None:
        try:
            self.run(data)
        except Exception as error:
            place = [frame for frame in traceback.extract_tb(error.__traceback__) if "oarlock" in frame.filename][-1]
            finding = self._findings / f"{self._format}-{type(error).__name__}-{Path(place.filename).stem}-{place.name}"
            if not finding.exists():
                finding.write_bytes(data)
                print(f"FINDING {finding}: line {place.lineno}: {str(error)[:200]!r}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=["legacy", "pir", "mindir", "onnx"])
    parser.add_argument("--device", choices=["reference", "cpu"])
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--findings", type=Path, default=Path(tempfile.gettempdir(), "oarlock-findings"))
    parser.add_argument("--replay", type=Path)
    args, options = parser.parse_known_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("ignore")
    fuzzer = Fuzzer(args.format, args.device, args.findings)
    if args.replay:
        return fuzzer.run(args.replay.read_bytes())
    corpus = args.findings / f"corpus-{args.format}-{args.device or 'reader'}"
    corpus.mkdir(parents=True, exist_ok=True)
    fuzzer.write_corpus(corpus)
    settings = [f"-max_total_time={args.seconds}", "-timeout=60", "-rss_limit_mb=0", "-max_len=1000000"]
    settings += [f"-artifact_prefix={args.findings}/{args.format}-", *options, str(corpus)]
    atheris.Setup([sys.argv[0], *settings], fuzzer.run_and_record, custom_mutator=fuzzer.mutate)
    return atheris.Fuzz()


if __name__ == "__main__":
    main()
