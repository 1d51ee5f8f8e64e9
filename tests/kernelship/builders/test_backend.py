"""When the build backend is asked for further requirements."""

import pytest

from kernelship.builders.backend import may_require_more

SYSTEM = '[build-system]\nrequires = ["setuptools"]\n'


@pytest.mark.parametrize(
    ("files", "asked"),
    [
        ({}, False),
        ({"pyproject.toml": SYSTEM}, False),
        ({"pyproject.toml": SYSTEM + "build-backend = 'setuptools.build_meta:__legacy__'"}, False),
        ({"README.md": "We don't use setup_requires.", "odd.py/file": ""}, False),
        ({"pyproject.toml": SYSTEM + 'build-backend = "mesonpy"'}, True),
        ({"setup.py": "setup(setup_requires=['ninja'])"}, True),
        ({"setup.cfg": "[options]\r\nsetup-requires = ninja\r\n"}, True),
        ({"tools/arguments.py": "# \xe9\nARGUMENTS = {'setup_requires': ['ninja']}"}, True),
    ],
)
def test_only_setuptools_without_setup_requires_is_spared_the_question(tmp_path, files, asked):
    for name, text in ({"setup.py": "setup()"} | files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode("latin-1"))
    assert may_require_more(tmp_path) == asked
