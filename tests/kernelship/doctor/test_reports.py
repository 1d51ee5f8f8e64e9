"""Pasted reports. Those of the H100 are real; the others follow each tool's layout."""

import io
import re
import sys
import textwrap
from pathlib import Path

import pytest

from kernelship.causes.cuda_errors import cuda_errors

REPORTS = Path(__file__).with_name("reports")
H100 = (REPORTS / "h100-collect-env.txt").read_text()
SPECIMENS = Path(__file__).parents[1] / "binaries/specimens"

# The answer, the GPUs, the driver and torch.
EXPECTED = {
    "h100-collect-env": ("runs", "9.0", "580.178.04", "2.11.0+cu130"),
    "h100-nvidia-smi": ("unknown", "9.0", "580.178.04", ""),
    "collect-env-2019": ("fails torch arch-missing", "7.5", "410.104", "1.0.1+cu90"),
    "detectron2": ("fails extension arch-missing", "7.0 7.0", "", "1.4.0+cu100"),
    "mmcv": ("fails torch arch-missing", "8.6 8.6", "", "1.10.0+cu102"),
    "mmengine-one-line": ("fails torch arch-missing", "12.0", "", "2.1.0+cu118"),
    "vllm": ("partly torch arch-missing", "9.0 6.1", "550.144.03", "2.9.0+cu128"),
    "smi-331": ("unknown", "3.5 3.0", "331.62", ""),
    "smi-470-and-conda-list": ("fails driver driver-too-old", "8.0", "470.86", "2.4.0+cu121"),
    "smi-610-and-pip-list": ("fails extension torch-abi", "12.0", "610.47", "2.8.0+cu128"),
    "xformers": ("fails extension arch-missing", "9.0", "", "2.1.0+cu121"),
    "sglang": ("fails torch arch-missing", "10.0 10.0", "570.124.06", "2.6.0+cu124"),
    "device-query": ("unknown", "8.7", "for", ""),
    "torch-warning": ("fails torch arch-missing", "8.6", "", ""),
}


def each_line(prefix):
    return lambda text: textwrap.indent(text, prefix, lambda line: True).encode()


DAMAGE = {
    "none": str.encode,
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "code page": lambda text: f"Voilà l’erreur\n{text}".encode("cp1252"),
    "cyrillic": lambda text: f"Не найден указанный модуль\n{text}".encode("cp1251"),
    "stray bytes": lambda text: text.encode() + b"\n\x81\xff\x8d",
    "coloured": lambda text: f"\x1b[1m{text}\x1b[0m".encode(),
    "quoted": each_line("> > "),
    "compose": each_line("vllm-1  | "),
    "vllm": each_line("\x1b[1;36m(EngineCore_DP0 pid=71)\x1b[0m ERROR 12-25 09:35:08 [core.py:866] "),
    "rank": each_line("[rank0]: "),
    "timestamp": each_line("2026-12-25T09:35:08.1234567Z "),
    "bold": lambda text: re.sub(r"(?m)^(\w[\w ,.]*:)", r"**\1**", f"```\n{text}```").encode(),
    "collapsed": lambda text: re.sub(r" +", " ", text).encode(),
    "double spaced": lambda text: text.replace("\n", "\n\n").encode(),
    "full width": lambda text: text.replace(": ", "：\u00a0").encode(),
}


def summary(result):
    gpus = " ".join(capability for gpu in result.gpus for capability in gpu["capabilities"])
    driver, torch = (re.split("[ ,]", result.rows.get(label, ""))[0] for label in ("Driver", "torch"))
    return result.answer, gpus, driver, torch


@pytest.mark.parametrize("name", EXPECTED)
def test_a_report_is_read_however_it_was_damaged(name, paste):
    report = (REPORTS / f"{name}.txt").read_text()
    assert {kind: summary(paste(damage(report))) for kind, damage in DAMAGE.items()} == dict.fromkeys(
        DAMAGE, EXPECTED[name]
    )


@pytest.mark.parametrize(
    "name", ["h100-collect-env", "mmcv", "detectron2", "torch-warning", "mmengine-one-line"]
)
@pytest.mark.parametrize("width", [44, 60, 80])
def test_lines_broken_at_a_terminals_edge_are_joined(name, width, paste):
    report = re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", (REPORTS / f"{name}.txt").read_text())
    assert summary(paste(report)) == EXPECTED[name]


@pytest.mark.parametrize("name", ["h100-collect-env", "mmcv", "detectron2", "vllm"])
@pytest.mark.parametrize("line_break", [" ", "\\n"])
def test_a_report_on_one_line_is_read(name, line_break, paste):
    report = (REPORTS / f"{name}.txt").read_text().replace("\n", line_break)
    assert summary(paste(report)) == EXPECTED[name]


@pytest.mark.parametrize("name", ["mmcv", "detectron2"])
def test_an_arch_list_that_a_mailer_wrapped_is_read_whole(name, paste):
    report = (REPORTS / f"{name}.txt").read_text()
    wrapped = "\n".join(textwrap.fill(line, 72) for line in report.splitlines())
    assert paste(wrapped).rows["torch has"] == paste(report).rows["torch has"]


@pytest.mark.parametrize("name", [name for name in EXPECTED if "smi" in name or name in ("xformers", "vllm")])
def test_a_table_that_a_mailer_wrapped_is_read_the_same(name, paste):
    report = (REPORTS / f"{name}.txt").read_text()

    def read(text):
        result = paste(text)
        return summary(result), result.rows.get("Driver"), result.rows.get("Kernels")

    for width in (36, 40, 50, 57, 66, 72, 76):
        wrapped = "\n".join(textwrap.fill(line, width) for line in report.splitlines())
        assert read(wrapped) == read(report), width


def test_the_longest_lines_of_a_table_are_not_taken_for_broken_ones(paste):
    report = (REPORTS / "xformers.txt").read_text().replace("NVIDIA H100 PCIe", "H100")
    assert summary(paste(report)) == EXPECTED["xformers"]


@pytest.mark.parametrize("line", ["GPU: {}", "GPU models and configuration:\n{}", "It fails on {} for me."])
@pytest.mark.parametrize(("name", "gpus"), [("2 * RTX 2080", "7.5 7.5"), ("3xA100", "8.0 8.0 8.0")])
def test_gpus_are_counted_wherever_they_are_named(line, name, gpus, paste):
    assert summary(paste(line.format(name)))[1] == gpus


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "arguments",
    [
        [SPECIMENS / "one-file-lacks-hopper.so", "--gpu", "H100", "--gpu", "A100", "--driver", "580.65.06"],
        ["--gpu", "A100", "--torch", "2.6.0+cu126", "--built-for-torch", "2.6.0+cu124"],
        ["--from", REPORTS / "vllm.txt"],
    ],
)
def test_its_own_output_is_a_report(arguments, form, doctor, paste, capsys):
    from kernelship.cli import main

    expected = summary(doctor(*arguments))
    main(["doctor", *map(str, arguments), *form])
    output = capsys.readouterr().out
    assert {kind: summary(paste(damage(output))) for kind, damage in DAMAGE.items()} == dict.fromkeys(
        DAMAGE, expected
    )


@pytest.mark.parametrize(
    ("traceback", "answer"),
    [
        (
            "ImportError: /e/site-packages/x/_C.so: undefined symbol: _ZN2at4_ops5zeros4callEv",
            "fails extension torch-abi",
        ),
        (
            "ImportError: libcudart.so.11.0: cannot open shared object file: No such",
            "fails system cuda-runtime-missing",
        ),
        ("ImportError: libc10_cuda.so: cannot open shared object file", "fails torch cpu-only"),
        ("ImportError: libtorch_cuda_cu.so: cannot open shared object file", "fails extension torch-abi"),
        (
            "ImportError: /lib/libc.so.6: version `GLIBC_2.32' not found (required by /x/_C.so)",
            "fails system glibc",
        ),
        ("libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "fails system glibc"),
        ("AssertionError: Torch not compiled with CUDA enabled", "fails torch cpu-only"),
        ("RuntimeError: Not compiled with GPU support", "fails extension cpu-only"),
        ("The NVIDIA driver on your system is too old (found version 10010).", "fails driver driver-too-old"),
        ("the provided PTX was compiled with an unsupported toolchain.", "fails driver ptx-too-new"),
        ("Error 804: forward compatibility was attempted on non supported HW", "fails driver driver-broken"),
        ("RuntimeError: Found no NVIDIA driver on your system.", "fails driver driver-missing"),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", "unknown"),
        (H100 + "cuda runtime error (48) at x.cu:1", "fails extension arch-missing"),
        (H100 + "RuntimeError: CUDA error: device kernel image is invalid", "unknown"),
        (H100 + "CUDA out of memory. GPU 1 has a total capacity of 79 GiB", "unknown"),
        (
            H100
            + "Could not load dynamic library 'libcudnn.so.8'; libcudnn.so.8: cannot open shared object file",
            "runs",
        ),
        (H100 + "ImportError: x.so: undefined symbol: png_read_info", "unknown"),
        (
            "Found GPU0 Quadro P620 which is of cuda capability 6.1.\n Minimum and Maximum cuda capability "
            "supported by this version of PyTorch is\n (7.0) - (12.0)",
            "fails torch arch-missing",
        ),
        ("My RTX 3090 with pytorch 1.10.0+cu102 doesn't work", "fails torch arch-missing"),
        (
            "name, driver_version, compute_cap\nNVIDIA L4, 470.86, 8.9\ntorch==2.4.0",
            "fails driver driver-too-old",
        ),
        (H100 + "ImportError: x.so: undefined symbol: _ZN3c105ErrorC2ESs", "fails extension cxx11-abi"),
        (
            H100 + "Detected that PyTorch and torchvision were compiled with different CUDA major versions",
            "fails extension torch-abi",
        ),
        # A failure that nothing explains is never answered with `runs`.
        (H100 + "RuntimeError: operator torchvision::nms does not exist", "unknown"),
        (H100 + "ImportError: DLL load failed while importing _C", "unknown"),
        (H100 + "ImportError: torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister", "unknown"),
        (H100 + "ImportError: libc10_cuda.so: cannot open shared object file", "unknown"),
        (H100.replace("CUDA available: True", "CUDA available: False"), "unknown"),
        (
            "PyTorch Version (e.g., 1.0): 1.6.0\nGPU models and configuration: 3090",
            "fails torch arch-missing",
        ),
        (">>> torch.__version__\n'2.1.0+cu121'\nGPU: RTX 5090", "fails torch arch-missing"),
        (">>> torch.cuda.get_arch_list()\n['sm_80', 'sm_90']\nGPU: T4", "fails torch arch-missing"),
        ("", "unknown"),
    ],
    ids=lambda value: value[-50:],
)
def test_a_traceback_proves_what_it_can(traceback, answer, paste, text, tmp_path):
    assert paste(traceback).answer == answer
    assert paste(text("--from", tmp_path / "report").out).answer == answer


def test_a_traceback_counts_beside_its_own_output(paste, text):
    own = text("--gpu", "A100", "--torch", "2.4.0+cu121").out
    assert paste(f"CUDA error: no kernel image is available\n{own}").answer == "fails extension arch-missing"


def test_flags_override_and_complete_a_report(paste):
    assert paste(H100, "--gpu", "V100").answer == "fails torch arch-missing"
    assert paste(H100, "--arch-list", "8.0").answer == "fails extension arch-missing"
    assert paste(H100, SPECIMENS / "ptx-newer-than-driver.so").answer == "fails driver ptx-too-new"
    assert (
        paste(H100.replace("glibc-2.39", "glibc-2.1"), SPECIMENS / "exact-sass.so").answer
        == "fails system glibc"
    )


def test_a_name_cut_short_is_asked_about(paste):
    result = paste("|   0  NVIDIA GeForce ...  Off  | 00000000:01:00.0 Off |", "--arch-list", "8.6")
    assert "NVIDIA GeForce ..." in result.questions[0]


def test_a_report_can_come_from_stdin(doctor, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(H100.encode("utf-16"))))
    assert doctor("--from", "-", "--from", "-").answer == "runs"


def test_the_troubleshooting_page_has_every_error():
    page = (Path(__file__).parents[3] / "docs/troubleshooting.md").read_text()
    assert [error.code for error in cuda_errors().values() if error.message not in page] == []
