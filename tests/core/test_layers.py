"""The daemon's layers, as `docs/architecture.md` draws them. Cargo itself refuses a circle among the crates."""

import graphlib
import re
import subprocess
from collections import defaultdict

import pytest

from harness import REPO

SOURCES = [REPO / "daemon/src", *sorted(REPO.glob("daemon/*/src"))]


def modules(source):
    """The code of each module, by its path, without comments and tests."""
    found = {}
    for file in source.rglob("*.rs"):
        path = file.relative_to(source).with_suffix("").parts
        code = re.sub(r"//.*", "", file.read_text()).partition("#[cfg(test)]\nmod tests {")[0]
        if path[-1] != "tests":
            found[path[:-1] if path[-1] in ("mod", "lib", "main") else path] = code
    return found


def paths_named(module, code):
    """Every path into the same crate, made absolute. Imports are written one module to a `use`."""
    for path, listed in re.findall(r"\b((?:crate|super|self)(?:::\w+)*)::\{([^}]*)\}", code):
        yield from (absolute(module, f"{path}::{name.split()[0]}") for name in listed.split(",") if name.strip())
    yield from (absolute(module, path) for path in re.findall(r"\b(?:crate|super|self)(?:::\w+)+", code))


def absolute(module, path):
    for step in path.split("::"):
        module = {"crate": (), "self": module, "super": module[:-1]}.get(step, (*module, step))
    return module


def check_circles(source):
    """Raises if modules with one parent use each other. A module counts as one with all that it contains."""
    code = modules(source)
    named = {module: set(paths_named(module, code[module])) for module in code}
    # What a parent imports can be reached through it.
    aliases = {(*module, path[-1]): path for module in code for path in named[module] if path}
    uses = defaultdict(set)
    for module, paths in named.items():
        for path in paths:
            path = path if path in code else aliases.get(path, path)
            fork = next((at + 1 for at, (a, b) in enumerate(zip(module, path, strict=False)) if a != b), None)
            if fork and path[:fork] in code:
                uses["::".join(module[:fork])].add("::".join(path[:fork]))
    graphlib.TopologicalSorter(uses).prepare()


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.parent.name)
def test_the_modules_of_a_crate_form_no_circle(source):
    check_circles(source)


def test_a_circle_is_found_through_a_parent_and_a_child(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "lib.rs").write_text("pub use self::a::{One, Two};")
    (tmp_path / "a.rs").write_text("fn f() { crate::b::g() }")
    (tmp_path / "b/mod.rs").write_text("mod c;")
    check_circles(tmp_path)
    (tmp_path / "b/c.rs").write_text("use crate::{Other, Two};")
    with pytest.raises(graphlib.CycleError):
        check_circles(tmp_path)


def test_only_the_top_crate_knows_grpc():
    tree = ["cargo", "tree", "--workspace", "--frozen", "--invert", "tonic", "--prefix", "none", "--edges", "normal"]
    users = subprocess.run(tree, cwd=REPO, check=True, capture_output=True, text=True).stdout
    assert set(re.findall(rf"\({re.escape(str(REPO))}/(daemon[\w/]*)\)", users)) == {"daemon"}
