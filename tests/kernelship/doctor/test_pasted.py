"""Failed builds, prose and whole threads."""

import itertools
import tomllib
from pathlib import Path

import pytest

PASTED = tomllib.loads(Path(__file__).with_name("pasted.toml").read_text())
SOUND = "GPU 0: NVIDIA A100\nPyTorch version: 2.4.0+cu121\n"
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"


@pytest.mark.parametrize("name", PASTED)
def test_a_paste_gets_its_diagnosis_and_its_fix(name, paste, text, tmp_path):
    case = PASTED[name]
    result = paste(case["text"], *case.get("args", ()))
    assert result.answer == case["answer"]
    said = result.fix or result.questions[0]
    assert [word for word in case.get("has", ()) if word not in said] == []
    assert [word for word in case.get("lacks", ()) if word in said] == []
    assert paste(text("--from", tmp_path / "report", *case.get("args", ())).out).answer == case["answer"]


@pytest.mark.parametrize(
    "failure",
    [
        "KeyError: 'cxx'",
        "Segmentation fault (core dumped)",
        "a.cu(3): error: expected a ';'",
        "It doesn't work since I upgraded.",
        "the output is all zeros",
        "训练时报错",
        "WARNING: the fused kernels are not installed",
        "worker 3 ended with exit code 1",
        "I only get black images",
    ],
)
def test_no_failure_is_answered_with_runs(failure, paste, text):
    assert paste(SOUND).answer == "runs"
    assert paste(SOUND + failure).answer == "unknown"
    own = text("--gpu", "A100", "--torch", "2.4.0+cu121").out
    assert paste(f"{failure}\n{own}").answer == paste(f"{own}\n{failure}").answer == "unknown"


@pytest.mark.parametrize(
    "flag", ["--gpu=H100", "--driver=580", "--torch=2.5.1+cu124", "--cuda=12.1", "--arch-list=8.0"]
)
def test_a_flag_takes_no_failure_away(flag, paste):
    machine = f"{SOUND}Driver Version: 550.54.14\n"
    assert paste(machine + NO_IMAGE, flag).answer == "fails extension arch-missing"
    assert paste(f"{machine}Ninja is required to load C++ extensions", flag).answer.endswith("no-ninja")


@pytest.mark.parametrize(
    "heading",
    ["[{}]", "{} commented on Mar 3, 2024", "{} · comment · 2024-03-03", "--- Comment by {} ---", "@{}:"],
)
def test_a_thread_is_about_its_first_machine_unless_a_flag_names_another(heading, paste):
    posts = [
        ("asker", f"My RTX 3090 gives\n{NO_IMAGE}"),
        ("helper", "Which torch is it? Try torch 1.6.0."),
        ("other", f"Also on a GTX 1080, with torch 2.8.0+cu128:\n{NO_IMAGE}"),
        ("asker", "I have torch 1.12.1+cu113."),
        ("asker", "Solved by going to torch 2.0.1+cu118."),
    ]
    thread = "\n\n".join(f"{heading.format(author)}\n{body}" for author, body in posts)
    first, second = paste(thread), paste(thread, "--gpu", "1080")
    assert (first.answer, first.rows["torch"][:12]) == ("fails extension arch-missing", "1.12.1+cu113")
    assert (second.answer, second.rows["torch"][:11]) == ("fails torch arch-missing", "2.8.0+cu128")


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("our V100s", "sm_70"),
        ("an L4", "sm_89"),
        ("a GT 1030", "sm_61"),
        ("a GH200", "sm_90"),
        ("my MX250", "sm_61"),
    ],
)
def test_a_gpu_is_read_from_a_sentence(words, target, paste):
    assert target in paste(f"I train on {words} at work.").rows["GPU 0"]


def test_the_first_error_of_a_build_is_the_root(paste):
    errors = ["a.cu:1:1: fatal error: glm/glm.hpp: No such file or directory", "virtual memory exhausted"]
    assert paste("\n".join(errors)).answer == "fails extension missing-header"
    assert paste("\n".join(reversed(errors))).answer == "fails toolchain out-of-memory"


def test_what_is_said_once_in_a_long_log_is_found(paste):
    noise = "".join(f"[{n}/999] nvcc -I/usr/include -DX=1 -c kernel{n}.cu\n" for n in range(999))
    result = paste(f"{noise}{SOUND}{noise}nvcc fatal : Unsupported gpu architecture 'compute_120'\n{noise}")
    assert (result.answer, result.rows["GPU 0"]) == ("fails toolchain nvcc-too-old", "NVIDIA A100 (sm_80)")


@pytest.mark.parametrize(
    ("noise", "error", "answer"),
    [
        (
            "cc1plus: warning: /opt/{}/include: No such file or directory",
            "a.cu:1:1: fatal error: cuda_runtime.h: No such file or directory",
            "fails toolchain no-toolkit",
        ),
        (
            "g++ -Werror=format-security -c {}.cpp",
            "a.cpp:3:5: error: 'AT_CHECK' was not declared in this scope",
            "fails extension legacy-api",
        ),
    ],
)
def test_an_error_is_found_after_many_lines_that_look_like_it(noise, error, answer, paste):
    names = map("".join, itertools.product("abcdefg", repeat=3))
    assert paste("\n".join([*map(noise.format, names), error])).answer == answer


def test_a_torch_of_the_same_version_is_reinstalled_by_force(paste):
    built = "RTX 3090, torch 2.4.1+cu121\ntorch.cuda.get_arch_list()\n['sm_70']"
    assert "pip install --force-reinstall torch==2.4.1+cu121" in paste(built).fix


def test_a_paste_past_the_limit_is_refused(paste):
    assert "over 16 MiB" in paste(b"x" * (17 << 20)).error


@pytest.mark.parametrize("standard_is_old", [False, True])
def test_errors_that_follow_from_an_old_standard_do_not_blame_gcc(paste, text, tmp_path, standard_is_old):
    refusal = "C++17.h:25:2: error: #error You need C++17 to compile PyTorch\n" * standard_is_old
    paste(f"{refusal}TypeList.h:505:47: error: parameter packs not expanded with '...':\n")
    assert ("gcc is too new" in text("--from", tmp_path / "report").out) != standard_is_old
