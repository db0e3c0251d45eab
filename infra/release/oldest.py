"""Prints the lower end of each dependency's range, as constraints for pip."""

import tomllib

from packaging.requirements import Requirement

from infra.release.wheels import ROOT

EXTRAS = ("grpc", "mcp", "plots")


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = (line for extra in EXTRAS for line in project["optional-dependencies"][extra])
    for needed in map(Requirement, (*project["dependencies"], *extras)):
        (lowest,) = (one.version for one in needed.specifier if one.operator in (">=", "=="))
        print(f"{needed.name}=={lowest}")


if __name__ == "__main__":
    main()
