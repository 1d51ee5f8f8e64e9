"""The tiny project, built with real compilers against stand-ins for torch's wheels."""

import json
import shutil
from pathlib import Path

import conda_rig
import pytest
import rig


@pytest.fixture(scope="session")
def package_index(tmp_path_factory):
    """Stands in for PyPI. PyTorch's own index would be at /pytorch, which has nothing."""
    folder = tmp_path_factory.mktemp("index")
    rig.write_torch_index(folder, ["2.6.0", "2.9.0", "2.9.1", *(f"2.{minor}.0" for minor in range(10, 17))])
    with rig.serve(folder) as site:
        yield site


@pytest.fixture(scope="session")
def tiny_env(tmp_path_factory, package_index):
    """A cache of its own, since the stand-ins' headers must not be taken for torch's."""
    cache = tmp_path_factory.mktemp("a cache")
    yield {"KERNELSHIP_CACHE_DIR": str(cache), "UV_DEFAULT_INDEX": package_index.url}
    shutil.rmtree(cache)


@pytest.fixture(scope="session")
def copy_tiny(package_index):
    def copy(folder):
        shutil.copytree(Path(__file__).with_name("tiny"), folder)
        rig.configure(folder, f'torch-index = "{package_index.url}/pytorch"')
        return folder

    return copy


@pytest.fixture
def tiny(tmp_path, copy_tiny):
    return copy_tiny(tmp_path / "my project")


@pytest.fixture
def release_slice(tiny, tiny_env):
    """Releases one CUDA and one torch of the tiny project into its dist/, and returns the JSON."""

    def release(*flags, status=0, test=False, env=None):
        flags = ["--cuda=13.0", "--torch=2.9", "--json", *flags, *([] if test else ["--no-test"])]
        result = rig.kernelship("release", *flags, cwd=tiny, env=tiny_env | (env or {}), status=status)
        return json.loads(result.stdout)

    return release


@pytest.fixture
def small_ops(tmp_path):
    """With the kernels of one operator, which is all that `python -m ops` calls."""
    project = conda_rig.copy_ops(tmp_path / "ops")
    for folder in {file.parent for file in project.glob("csrc/*/*.cu")} - {project / "csrc/nn_distance"}:
        shutil.rmtree(folder)
    return project
