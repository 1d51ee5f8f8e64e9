"""A real project that has no recipe and uses removed torch APIs, from its sdist to `conda install -c lab`."""

import json
import shutil

import conda_rig
import pytest
import rig

pytestmark = pytest.mark.long


def test_its_generated_package_installs_from_the_channel_and_imports(shared_cache, tmp_path):
    # It imports pkg_resources, and doesn't say so.
    (tmp_path / "lab.toml").write_text("""
        torch = "2.10"
        python = "3.13"
        arch-list = "9.0"
        projects = [{ source = "warp-rnnt==0.1.0", conda = { depends = ["numpy", "setuptools <81"] } }]
    """)
    part = "--part=conda-cu129.torch2.10-py3.13-x86_64"
    result = rig.kernelship("release", "lab.toml", "--conda", part, "--jobs=1", "--json", cwd=tmp_path)
    (package,) = json.loads(result.stdout)["artifacts"]
    assert (package["sass"], package["tests"][0]["status"]) == (["sm_90"], "passed")
    assert {"pytorch 2.10.* cuda129*", "__cuda >=12"} <= set(package["conda"]["depends"])

    user, prefix = conda_rig.User.create(tmp_path, shared_cache), tmp_path / "env"
    user.map_lab((tmp_path / "dist/conda").as_uri())
    user.run("conda", "create", "-p", prefix)
    user.run("conda", "install", "-c", "lab", "warp-rnnt", prefix=prefix, driver="12.9")
    rig.run(prefix / "bin/python", "-I", "-c", "import torch, warp_rnnt._C")
    shutil.rmtree(prefix)
