"""What the wrappers do around the pruning: the fall-back, the messages and the cache."""

import shutil
from pathlib import Path

import pytest

TORCH = """\
namespace at {
struct Tensor { int size() const { return 3; } };
}
#define CALL(first, second) at::first##second(at::Tensor())
"""
RELU = {"relu": "namespace at { inline int relu(Tensor tensor) { return tensor.size(); } }\n"}
# Only a compiler that reads all of torch sees this.
BROKEN = "namespace at { inline int unreached() { return undeclared; } }\n"
KERNEL = "namespace { __global__ void fill(int* out, int n) { *out = n + __LINE__; } }\n"
LAUNCH = "void launch(int* out) { fill<<<1, 1>>>(out, CALL(re, lu)); }\n"
OLD_PYTHON = "inline void PyOld() {\n#pragma GCC diagnostic push\n#pragma GCC diagnostic pop\n}\n"
INCLUDED = ("ATen/core/TensorBase.h", "ATen/Functions.h", "torch/library.h", "Python.h")


@pytest.fixture
def wrappers(compilers, tmp_path_factory):
    """The compilers beside a torch of a few lines."""

    def including(names):
        return "".join(f"#include <{name}>\n" for name in names)

    def set_up(torch, *, python="", dispatcher="", operators=(), include="torch/include", **options):
        site = tmp_path_factory.mktemp("environment") / "lib/python3.12/site-packages"
        headers = {f"ATen/ops/{name}.h": text for name, text in dict(operators).items()}
        headers |= {"ATen/Functions.h": including(headers), "torch/extension.h": including(INCLUDED)}
        headers |= {"ATen/ATen.h": "", "ATen/core/TensorBase.h": torch, "torch/library.h": dispatcher}
        files = {f"{include}/{name}": text for name, text in headers.items()} | {"python/Python.h": python}
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        return compilers(site, site / "python", **options)

    return set_up


def test_an_operator_that_only_a_macro_names_gives_the_very_same_object(wrappers):
    targets = ["sm_80", "compute_90"]
    # Only a pass for the device that reads this operator's header sees the error.
    unread = {"gelu": "namespace at { int gelu(Tensor); }\n#ifdef __CUDA_ARCH__\n#error\n#endif\n"}
    short = wrappers(TORCH + BROKEN, operators=RELU | unread, targets=targets)("a.cu", KERNEL + LAUNCH)
    whole = wrappers(TORCH, operators=RELU, targets=targets, fast=False)("a.cu", KERNEL + LAUNCH)
    assert (short.object, short.retried) == (whole.object, False)
    assert not list(Path().glob("out.o.*"))


def test_the_headers_of_conda_forges_pytorch_are_pruned_too(wrappers, tmp_path_factory):
    compile_file = wrappers(TORCH + BROKEN, include="../../../include")
    include = next(tmp_path_factory.getbasetemp().glob("environment*/include"))
    assert not compile_file("a.cpp", "", f"-I{include}").retried


@pytest.mark.parametrize("name", ["a.cu", "a.cpp"])
def test_switched_off_the_compiler_reads_all_of_torch(wrappers, name):
    assert "undeclared" in wrappers(TORCH + BROKEN, fast=False)(name, "", status=1 + (name == "a.cu")).said


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("a.cu", 2, 'a.cu(4): error: identifier "absent" is undefined'), ("a.cpp", 1, "a.cpp:4:10: error:")],
)
def test_a_real_error_is_the_compilers_own_and_is_shown_once(wrappers, name, status, message):
    said = wrappers(TORCH)(name, "\nint f() {\n  return absent;\n}\n", status=status).said
    assert said.count(message) == 1


def test_a_file_that_fails_the_short_way_is_compiled_as_written_and_that_is_remembered(wrappers):
    """Preprocessing removes the comment that the compiler asks for."""
    text = "int f(int n) { switch (n) { case 0: n++;\n// fall through\ndefault: n++; } return n; }\n"
    compile_file = wrappers(TORCH)
    first, second = (compile_file("a.cpp", text, "-Werror=implicit-fallthrough") for _ in range(2))
    assert (first.retried, second.retried) == (True, False)
    assert first.object == second.object
    assert first.said == second.said == ""


def test_a_file_that_needs_the_emptied_bodies_gets_them_and_that_is_remembered(wrappers):
    compile_file = wrappers(TORCH, dispatcher="inline int seldom() { return 5; }")
    first, second = (compile_file("a.cpp", "int f() { return seldom(); }") for _ in range(2))
    assert (first.trapped, first.retried, first.said) == (["BODY"], False, "")
    assert (second.trapped, second.compiled, second.object) == ([], False, first.object)


def test_a_kernel_that_only_a_template_of_torch_instantiates_is_compiled(wrappers):
    torch = "template <class Visitor> void visit(Visitor visitor) { visitor(1.0f); }"
    text = """template <class T> __global__ void fill(T value) {}
    void f() { visit([](auto value) { fill<<<1, 1>>>(value); }); }"""
    short, whole = (wrappers(torch, fast=fast)("a.cu", text) for fast in (True, False))
    assert (short.trapped, short.retried, short.object) == (["KERNEL"], False, whole.object)


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("add", "add_out"),
        ("add_ops", "add__Tensor"),
        ("_add_relu", "_add_relu_"),
        ("and", "__and__"),
        ("and_ops", "__iand___Scalar"),
        ("conj", "__dispatch_conj"),
        ("add_native", "native::any_name"),
        ("add_meta", "structured_add_Tensor"),
        ("from_blob", "for_blob"),
    ],
)
def test_an_operators_header_is_read_for_each_name_that_it_can_declare(wrappers, header, name):
    namespace, _, function = f"at::{name}".rpartition("::")
    worse, better = (f"namespace {namespace} {{ int {function}({kind}); }}\n" for kind in ("long", "int"))
    made = wrappers(worse, operators={header: better})("a.cpp", f"int f() {{ return at::{name}(0); }}")
    assert (f"{function}Ei".encode() in made.object, made.retried) == (True, False)


def test_the_passes_for_the_device_do_without_the_dispatcher(wrappers):
    dispatcher = """namespace at { struct Boxed {
    #ifdef __CUDA_ARCH__
      undeclared field;
    #endif
    }; }"""
    torch = "namespace at { struct Boxed; struct Tensor { int at(int); int at(const Boxed*); }; }"
    launch = "void launch(int* out) { fill<<<1, 1>>>(out, at::Tensor().at(1)); }"
    made = wrappers(torch, dispatcher=dispatcher)("a.cu", KERNEL + launch)
    assert (made.trapped, made.retried) == ([], False)


@pytest.mark.parametrize(
    ("launch", "trap"),
    [("fill<<<1, 1>>>(Boxed().value);", "BARE_DEVICE"), ("fill<<<1, 1>>>(unbox(1));", "KERNEL")],
    ids=["it doesn't compile", "it chooses another overload"],
)
def test_a_launch_that_depends_on_the_dispatcher_gets_the_right_kernel(wrappers, launch, trap):
    torch = "int unbox(...);"
    dispatcher = "struct Boxed { Boxed(int = 0); float value; }; float unbox(Boxed);"
    text = f"template <class T> __global__ void fill(T value) {{}}\nvoid f() {{ {launch} }}"
    short, whole = (wrappers(torch, dispatcher=dispatcher, fast=fast)("a.cu", text) for fast in (True, False))
    assert (short.trapped, short.retried, short.object) == ([trap], False, whole.object)


@pytest.mark.parametrize("call", ["launch<float>(1)", "[] { launch(1.0f); }()", 'other("<doc>")'])
def test_a_kernel_that_only_the_binding_instantiates_is_compiled_at_the_first_try(wrappers, call):
    text = f"""template <class T> __global__ void fill(T value) {{}}
    template <class T> void launch(T value) {{ fill<<<1, 1>>>(value); }}
    static void other(const char*) {{ launch(1); }}
    static void pybind11_init_a(int);
    extern "C" void PyInit_a() {{ pybind11_init_a(0); }}
    void pybind11_init_a(int) {{ {call}; }}"""
    short, whole = (wrappers(TORCH, fast=fast)("a.cu", text) for fast in (True, False))
    assert (short.trapped, short.retried, short.object) == ([], False, whole.object)


def test_device_code_stays_although_its_folder_is_named_like_the_dispatchers(wrappers):
    Path("torch/csrc/jit").mkdir(parents=True)
    Path("torch/csrc/jit/own.h").write_text("constexpr int own(int) { return 2; }")
    text = """constexpr int own(long) { return 3; }
    #include "torch/csrc/jit/own.h"
    __global__ void fill(int* out) { constexpr int n = own(0); *out = n + pick(0); }"""
    torch, dispatcher = (
        f"__device__ int pick({kind}) {{ return sizeof({kind}); }}" for kind in ("long", "int")
    )
    short, whole = (
        wrappers(torch, dispatcher=dispatcher, fast=fast)("a.cu", text, "--expt-relaxed-constexpr")
        for fast in (True, False)
    )
    assert (short.trapped, short.object) == ([], whole.object)


@pytest.mark.parametrize("fast", [True, False])
def test_a_cold_build_in_another_folder_gives_the_same_object(wrappers, tmp_path, monkeypatch, fast):
    compile_file, objects = wrappers(TORCH, operators=RELU, fast=fast), set()
    for name in ("one", "another"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        made = compile_file("a.cu", KERNEL + LAUNCH)
        assert made.compiled
        objects.add(made.object)
    assert len(objects) == 1


def test_warnings_keep_their_line(wrappers):
    assert "a.cpp:3:" in wrappers(TORCH)("a.cpp", "\nvoid f() { int unused; }\n", "-Wall").said


@pytest.mark.parametrize("name", ["a.cu", "a.cpp"])
def test_pythons_share_an_object_unless_it_uses_their_headers(wrappers, name):
    def under(minor, text):
        python = f"#define PY_MINOR {minor}\nstruct PyCode {{ char bytes[{minor}]; }};\n"
        python += OLD_PYTHON * (minor == 11)
        return wrappers(TORCH, python=python)(name, text).compiled

    assert [under(minor, "int f() { return 1; }") for minor in (11, 12)] == [True, False]
    assert [under(minor, "int f() { return sizeof(PyCode); }") for minor in (11, 12)] == [True, True]


def test_a_macro_of_python_in_device_code_alone_is_not_shared(wrappers):
    text = "__global__ void k(int* out) {\n#ifdef __CUDA_ARCH__\n*out = PY_MINOR;\n#endif\n}\n"
    first, second = (wrappers(TORCH, python=f"#define PY_MINOR {n}\n")("a.cu", text) for n in (11, 12))
    assert first.object != second.object


def test_an_edited_header_is_compiled_again_and_is_in_the_depfile(wrappers):
    compile_file, objects = wrappers(TORCH), set()
    for value in (1, 2):
        Path("value.h").write_text(f"#define VALUE {value}\n")
        text = '#include "value.h"\nint f() { return VALUE; }\n'
        objects.add(compile_file("a.cpp", text, "-MMD", "-MF", "a.d").object)
    assert len(objects) == 2
    target, *files = Path("a.d").read_text().split()
    assert (target, "value.h" in files) == ("out.o:", True)


@pytest.mark.parametrize(
    ("of_python", "of_project", "fast", "has_it"),
    [
        ("-DNDEBUG -g -O2 -g", "", True, False),
        ("-DNDEBUG -g", "-g", True, True),
        ("-O2 -g -DNDEBUG", "", True, True),
        ("-DNDEBUG -g", "", False, True),
    ],
    ids=["Debian's Python", "the project's flag", "CMake's RelWithDebInfo", "switched off"],
)
def test_debug_information_is_made_only_if_the_project_asks(wrappers, of_python, of_project, fast, has_it):
    compile_file = wrappers(TORCH, fast=fast)
    made = compile_file("a.cpp", "int f() { return 1; }", *of_project.split(), first=of_python.split())
    assert (b".debug_info" in made.object) == has_it
