"""Copied into a cell's environment, where every Python of the build imports it at start-up.

Build scripts ask torch about this machine's GPU, and take ready-made wheels from the web. Here the project's
own code is told of the cell's oldest GPU, and that there is no such wheel. torch itself still gets the truth.
It runs on every Python that torch ever did, from 3.6.
"""

import os
import re
import sys
import types
from typing import Any, Callable, Optional  # noqa: UP035

_paths: "dict[str, str]" = {}
_COMPILER_VARIABLES = ("CC", "CXX", "CUDACXX", "CUDA_HOME", "CUDA_PATH")
EARLIER_WHEELS = "earlier-wheels"
"""If this folder lies beside the journal, it gets the wheel of each call of setup() but the last."""


def _project_line(innermost_only: bool) -> Optional[str]:  # noqa: UP045
    """Where the project's code made the call that is being answered, as `setup.py:12`."""
    frame: Any = sys._getframe(2)
    source = _paths["source"]
    while frame:
        # setuptools runs setup.py from a string, so only its globals have the name.
        file = frame.f_globals.get("__file__")
        if file is None and frame.f_globals.get("__name__") == "__main__":
            return "python"
        if os.path.realpath(file or "/").startswith(source):
            return f"{os.path.realpath(file)[len(source) :]}:{frame.f_lineno}"
        frame = None if innermost_only else frame.f_back
    return None


def _note(line: str) -> None:
    with open(_paths["journal"], "a", encoding="utf-8") as journal:  # noqa: PTH123
        journal.write(line + "\n")


def _answer_for_gpu(torch: Any) -> None:
    if not hasattr(torch, "cuda"):
        return
    capabilities = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    if not capabilities:
        # A CUDA build of torch may be standing in for the CPU one.
        torch.version.cuda, torch.cuda._is_compiled = None, lambda: False
        return
    major, minor = min((int(major), int(minor)) for major, minor in capabilities)
    name = f"NVIDIA sm_{major}{minor}"
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (major, minor),
        "get_device_name": name,
        "get_device_properties": types.SimpleNamespace(name=name, major=major, minor=minor),
        "get_arch_list": ["sm_" + "".join(capability) for capability in capabilities],
        "is_bf16_supported": major >= 8,
    }

    def answering(function: str, real: Callable[..., Any]) -> Callable[..., Any]:
        def answer(*arguments: Any, **keywords: Any) -> Any:
            line = _project_line(innermost_only=True)
            if not line:
                return real(*arguments, **keywords)
            _note(f"pretended {function} {line}")
            return answers[function]

        return answer

    for function in answers:
        setattr(torch.cuda, function, answering(function, getattr(torch.cuda, function, None)))  # type: ignore[arg-type]


def _refuse_wheels(request: Any) -> None:
    real = request.OpenerDirector.open

    def open_unless_wheel(self: Any, url: Any, *arguments: Any, **keywords: Any) -> Any:
        address = getattr(url, "full_url", url)
        line = _project_line(innermost_only=False)
        if line and re.search(r"\.whl($|[?#])", address):
            _note(f"refused {line}")
            # The one failure that such scripts expect, and answer by compiling.
            raise request.HTTPError(address, 404, "kernelship builds from source", {}, None)
        return real(self, url, *arguments, **keywords)

    request.OpenerDirector.open = open_unless_wheel


def _keep_compilers() -> None:
    """Old scripts name the compiler and the toolkit of their author's machine."""
    variables: Any = type(os.environ)
    set_variable = variables.__setitem__

    def set_unless_compiler(self: Any, name: Any, value: Any) -> None:
        line = name in _COMPILER_VARIABLES and self.get(name) not in (None, value) and _project_line(True)
        # A plain `g++` is found on PATH, where the cell's comes first.
        if line and value not in ("gcc", "g++", "cc", "c++", "nvcc"):
            _note(f"kept {name} {line}")
        else:
            set_variable(self, name, value)

    variables.__setitem__ = set_unless_compiler


def _redirect_nvcc() -> None:
    import subprocess

    system, start_process = os.system, subprocess.Popen.__init__

    def start_with_cells_nvcc(self: Any, args: Any, *others: Any, **keywords: Any) -> None:
        start_process(self, _with_cells_nvcc(args), *others, **keywords)

    subprocess.Popen.__init__ = start_with_cells_nvcc  # type: ignore[method-assign]
    os.system = lambda command: system(_with_cells_nvcc(command))


def _with_cells_nvcc(command: Any) -> Any:
    if isinstance(command, (list, tuple)):
        return [_with_cells_nvcc(word) for word in command]
    fixed = re.compile(r"(?<![\w./-])/(?:usr/local|opt)/cuda[-\d.]*/bin/nvcc\b")
    if isinstance(command, str) and fixed.search(command) and "CUDACXX" in os.environ:
        _note(f"kept nvcc {_project_line(innermost_only=False) or 'the project'}")
        return fixed.sub(lambda _: os.environ["CUDACXX"], command)
    return command


def _set_wheels_aside(dist: Any) -> None:
    """`python setup.py install` took any number of calls of setup(), but a backend must find one wheel."""
    import shutil
    from pathlib import Path

    folder, real = Path(_paths["journal"]).with_name(EARLIER_WHEELS), dist.Distribution.run_commands
    made: list[str] = []

    def run_commands(self: Any) -> None:
        while made:
            place = folder / f"{len(list(folder.iterdir())):04}"
            place.mkdir()
            shutil.move(made.pop(), str(place))
            # distutils remembers the folders that it has made, and bdist_wheel has since removed them.
            self.get_option_dict("bdist")["bdist_base"] = ("kernelship", str(place))
        real(self)
        made.extend(file for command, _, file in self.dist_files if command == "bdist_wheel")

    if folder.is_dir():
        dist.Distribution.run_commands = run_commands


class AfterImport:
    """Finds no module itself. It has the others do so, and edits some modules once they have run."""

    def __init__(self, edits: "dict[str, Callable[[Any], None]]") -> None:
        self._edits = edits

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._edits:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (finder for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_edit(module: Any) -> None:
                execute(module)
                self._edits[name](module)

            spec.loader.exec_module = execute_and_edit
        return spec


def start(source: str, journal: str, repairs: bool) -> None:
    # A virtual environment's .pth files can be read twice.
    if not _paths:
        _paths.update(source=os.path.realpath(source) + os.sep, journal=journal)
        edits: dict[str, Callable[[Any], None]] = {"torch": _answer_for_gpu, "urllib.request": _refuse_wheels}
        if repairs:
            edits["setuptools.dist"] = _set_wheels_aside
            _keep_compilers()
            _redirect_nvcc()
        sys.meta_path.insert(0, AfterImport(edits))
