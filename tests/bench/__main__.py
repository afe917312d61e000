"""Runs the benchmarks: every module here that has a `main`, or the ones named. Each prints its own table."""

import subprocess
import sys
from pathlib import Path

known = [path.stem for path in sorted(Path(__file__).parent.glob("[a-z]*.py")) if "\ndef main(" in path.read_text()]
names = sys.argv[1:] or known
if unknown := set(names) - set(known):
    sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(known)}")
failed = []
for name in names:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"tests.bench.{name}"]).returncode:
        failed.append(name)
sys.exit(f"missed a target or failed: {', '.join(failed)}" if failed else 0)
