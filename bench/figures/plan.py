"""The groups that have published figures, in the order in which they are measured, and the file of those figures."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turns import Result

ROOT = Path(__file__).resolve().parents[2]
FILE = "docs/figures.json"


@dataclass(frozen=True)
class Group:
    """`engines` are timed beside `tf` and `xlalite`. A peer is among them only if it can be the group's fastest."""

    title: str
    engines: tuple[str, ...] = ()
    is_jobs: bool = False
    times_first_pass: bool = False
    rounds: int | None = None  # By default, 3 for a job and 5 for a graph.


GROUPS = {
    "fit": Group("Whole runs of Keras's `fit`", ("xla", "jax"), is_jobs=True, times_first_pass=True),
    "calls": Group("Many small calls, such as `predict` on one image", ("jax",), is_jobs=True, times_first_pass=True),
    "guides": Group("Scripts after the guides of Keras and TensorFlow", ("jax",), is_jobs=True, times_first_pass=True),
    "inference": Group(
        "Whole models, such as BERT and ResNet-50",
        # LiteRT's converter needs the most memory, so it runs before the others hold theirs.
        ("litert", "onnxruntime", "openvino", "xlalite_export", "openvino_default", "xlalite_bfloat16"),
        times_first_pass=True,
    ),
    "training": Group("Training steps", ("tf_onednn", "xla_jit"), times_first_pass=True),
    "fusion": Group(
        "Memory-bound graphs, such as a layer norm", ("tf_onednn", "xla_jit", "onnxruntime"), times_first_pass=True
    ),
    "serving": Group("A server's requests, each with a shape of its own", ("onnxruntime", "openvino")),
    "guard": Group("Graphs with little to gain", ("xla_jit", "onnxruntime"), times_first_pass=True),
    # Some epochs wait for TensorFlow's autotuner as they end, so the median of three would be a matter of chance.
    "pipelines": Group("Epochs of `tf.data` pipelines", is_jobs=True, rounds=21),
    "generation": Group("Decoders with a key-value cache", ("xla_jit",)),
    "libraries": Group("Samplers, solvers, signals and recommenders", ("xla_jit",)),
    "loops": Group("Loops with many small iterations", ("xla_jit",)),
    "science": Group("Scientific computing", ("tf_onednn", "xla_jit")),
    "kernels": Group("Heavy ops at odd shapes", ("xla_jit",)),
    "patterns": Group("Quantisation, image preparation and other idioms", ("tf_onednn", "xla_jit")),
    "narrow": Group("Keras models in `float32`, `bfloat16` and `int8`", is_jobs=True),
    "text": Group("Text generation with SmolLM2-135M in KerasHub", ("xla", "llama.cpp"), is_jobs=True),
}
# These peers are well behind TensorFlow on these jobs, and slow to time.
SKIPPED_PEERS = {"fit_unet": {"xla", "jax"}, "cross_validation": {"jax"}}


@dataclass
class Figures:
    cpu: str = ""
    cores: int = 0
    dates: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)  # Such as "keras 3.16.0".
    sizes: dict[str, int] = field(default_factory=dict)  # How many members each group has, measured or not.
    results: list[Result] = field(default_factory=list)

    @classmethod
    def read(cls, root: Path) -> "Figures":
        """Without a file, nothing has been measured."""
        stored: dict[str, Any] = json.loads((root / FILE).read_text()) if (root / FILE).exists() else {}
        stored["results"] = [Result(**result) for result in stored.get("results", [])]
        return cls(**stored)

    def write(self, root: Path) -> None:
        """An interruption leaves the earlier file whole."""
        rounded = json.loads(json.dumps(dataclasses.asdict(self)), parse_float=lambda n: float(f"{float(n):.5e}"))
        draft = (root / FILE).with_suffix(".draft")
        draft.write_text(json.dumps(rounded, indent=1) + "\n")
        draft.replace(root / FILE)

    def of(self, *groups: str) -> list[Result]:
        return [result for group in groups for result in self.results if result.group == group]
