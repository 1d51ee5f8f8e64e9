import pytest

from kernelship.builders.installed_torch import oldest_standard, torch_include


@pytest.mark.parametrize("include", ["lib/python3.13/site-packages/torch/include", "include"])
def test_the_standard_is_read_from_the_headers_where_pip_or_conda_puts_them(tmp_path, include):
    (site := tmp_path / "lib/python3.13/site-packages").mkdir(parents=True)
    assert oldest_standard(torch_include(site)) == 14
    (tmp_path / include / "ATen").mkdir(parents=True)
    (tmp_path / include / "ATen/ATen.h").write_text("#if !defined(_MSC_VER) && __cplusplus < 202002L\n")
    assert oldest_standard(torch_include(site)) == 20
