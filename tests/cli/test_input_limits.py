"""Small files that stand for huge ones, and files without end, under a cap on memory."""

import gzip
import resource

import pytest

from tests.support.processes import run_cli

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10))
MERGES = "a0: &a0 {x: y}\n" + "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 10)}]}}\n" for n in range(1, 10))
READERS = {"settings": ["check"], "manifest": ["place"], "kubeconfig": ["cleanup", "--kubeconfig"]}


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)

    result = run_cli(*arguments, check=False, preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": 1})
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("reader", READERS)
def test_yaml_that_expands_without_bound_or_never_ends_is_refused(tmp_path, reader):
    (tmp_path / "file").write_text((MERGES if reader == "settings" else ALIASES) + "spec: {containers: []}\n")
    assert "over 1,000,000 values" in refusal(*READERS[reader], tmp_path / "file")
    assert "MiB" in refusal(*READERS[reader], "/dev/zero")


def test_a_gzip_of_45_million_rows_is_refused(tmp_path):
    head, million = gzip.compress(b"time,node,cpu_used\n"), gzip.compress(b"1,a,1\n" * 10**6)
    (tmp_path / "trace.gz").write_bytes(head + 45 * million)
    assert "over 20,000,000 lines" in refusal("backtest", tmp_path / "trace.gz")
