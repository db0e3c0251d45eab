"""The engines by name."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from forewarn.serving.extras import needs_extra

if TYPE_CHECKING:  # every command imports this module, and that one imports NumPy
    from forewarn.serving.engines.interface import Engine, EngineOptions

TRANSFORMERS = "transformers"
TENSORRT = "tensorrt-llm"
ENGINES = (TRANSFORMERS, TENSORRT)

_NEEDS = {
    TRANSFORMERS: ("transformers", ("torch", "transformers", "accelerate", "llguidance")),
    TENSORRT: ("tensorrt", ("tensorrt_llm",)),
}


def check_installed(name: str) -> None:
    """Imports nothing, so it can come before a long download."""
    extra, modules = _NEEDS[name]
    with needs_extra(extra):
        for module in modules:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)


def load_engine(name: str, options: "EngineOptions") -> "Engine":
    """Blocks until the model is loaded."""
    check_installed(name)
    if name == TENSORRT:
        from forewarn.serving.engines.tensorrt_engine import TensorRTEngine

        return TensorRTEngine(options)
    from forewarn.serving.engines.transformers_engine import TransformersEngine

    return TransformersEngine(options)
