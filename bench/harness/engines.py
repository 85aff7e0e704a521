"""Finds or builds each engine, and gives the command that runs a job on it."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .processes import BENCH, WORK, Command, install, note, output_of

# In place of a pipeline's name, this stands for the Rust program in `examples/`.
RUST_EXAMPLE = "typed"
FLINK = "apache-flink==2.3.0"
OWN_FLINK = WORK / "flink/bin/python"


@dataclass(frozen=True)
class Engines:
    binary: Path
    # A Python that has Flink, if Flink is to run.
    flink: Path | None
    # The same for Beam.
    beam: Path | None = None

    def penstock(self, pipeline: str, variables: Mapping[str, str], streaming: bool) -> Command:
        if pipeline == RUST_EXAMPLE:
            parameters = (word for key, value in variables.items() for word in ("-p", f"{key}={value}"))
            return [self.binary.parent / "examples" / RUST_EXAMPLE, *parameters]
        file = BENCH / f"pipelines/{pipeline}.yaml"
        return [self.binary, "run", file, "--jinja_variables", json.dumps(variables), *["--streaming"] * streaming]

    def peer(self, name: str, job: str, source: Path, output: Path) -> Command | None:
        """Nothing, if this peer was not asked for."""
        if name == "beam":
            file = f"--yaml_pipeline_file={BENCH}/pipelines/{job}-python.yaml"
            variables = f"--jinja_variables={json.dumps({'input': str(source), 'output': str(output)})}"
            return (
                [self.beam, "-m", "apache_beam.yaml.main", "--runner=FnApiRunner", file, variables]
                if self.beam
                else None
            )
        python = self.flink if name == "flink" else Path(sys.executable)
        return [python, BENCH / f"peers/on_{name}.py", job, source, output] if python else None


def build_penstock() -> Path:
    note("Building the release binary")
    command = ["cargo", "build", "--release", "--bins", "--examples", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, output_of(command, BENCH.parent).splitlines())
    built = (Path(message["executable"]) for message in messages if message.get("executable"))
    return next(path for path in built if path.name == "penstock")


def install_flink() -> None:
    """Flink gets an environment of its own, since it pins many other packages."""
    if not OWN_FLINK.exists():
        note(f"Installing {FLINK}")
        output_of([sys.executable, "-m", "venv", OWN_FLINK.parent.parent])
    install(OWN_FLINK, FLINK)
