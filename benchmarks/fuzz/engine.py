"""One target under libFuzzer: `python -m benchmarks.fuzz.engine TARGET FILE` repeats a fault."""

import functools
import random
import sys

import atheris

# Before the instrumenting: atheris leaks the result of each comparison, and here it is an array.
import forewarn.schemas.json_values  # noqa: F401


def main() -> None:
    name = sys.argv.pop(1)
    with atheris.instrument_imports(include=["forewarn"]):
        from benchmarks.fuzz import mutation, seeds, targets
    mutator = mutation.Mutator(name, seeds.words(name), seeds.SEEDS[name]())

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        of_bytes = functools.partial(atheris.Mutate, data, most)
        return mutator.mutate(data, most, random.Random(seed)) or of_bytes()

    atheris.Setup(sys.argv, targets.TARGETS[name], custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
