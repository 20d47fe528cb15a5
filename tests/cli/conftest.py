import pytest

from jaxml.cli import loading
from jaxml.cli import main as cli


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """The command in this process, which is quicker: its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "start_jax", lambda: None)  # it turns off garbage collection

    def call(line):
        try:
            code = cli.main(line.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call
