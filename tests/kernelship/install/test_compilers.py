"""The compilers find every header that an extension includes, whatever the environment lacks."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from install_testing import contents

from kernelship.builders.tools import CompilerOptions
from kernelship.install.compilers import missing_downloads, set_up_compilers
from kernelship.install.destination import find_destination
from kernelship.toolchain.user_python import UserPython


@pytest.fixture
def destination(environment):
    return find_destination(environment.prefix, ["A100"], None)


@pytest.fixture
def compiles(environment, tmp_path, shared_cache):
    def check(destination, source):
        before, folder = contents(environment.prefix), tmp_path / "tools"
        folder.mkdir()
        options = CompilerOptions(jobs=1, salt="", override_arch_flags=True)
        compilers = set_up_compilers(destination, folder, shared_cache, options)
        assert missing_downloads(destination, shared_cache.root) == []
        variables = compilers.variables | {"PATH": compilers.path}
        subprocess.run(
            ["g++", "-fsyntax-only", "-xc++", "-"], input=source.encode(), env=variables, check=True
        )
        assert contents(environment.prefix) == before

    return check


def with_python(destination, python):
    return replace(destination, environment=replace(destination.environment, python=python))


def test_a_linux_distributions_python(destination, compiles):
    if not (
        Path("/usr/bin/python3").exists() and (python := UserPython.ask(Path("/usr/bin/python3"))).headers
    ):
        pytest.skip("the system has no Python with headers")
    compiles(with_python(destination, python), "#include <Python.h>\nPyObject* found;")


@pytest.mark.long
def test_a_python_without_headers_and_a_torch_without_nvidias_wheels(
    environment, destination, compiles, tmp_path
):
    shutil.rmtree(environment.site / "nvidia")
    python = replace(destination.python, scheme={**destination.python.scheme, "include": tmp_path / "none"})
    bare = with_python(destination, python)
    assert [each.name for each in missing_downloads(bare, tmp_path)][2:] == ["CUDA's headers", "Python.h"]
    minor = python.version.partition(".")[2]
    source = f"#include <Python.h>\n#include <cusparse.h>\nstatic_assert(PY_MINOR_VERSION == {minor});"
    compiles(bare, source)
