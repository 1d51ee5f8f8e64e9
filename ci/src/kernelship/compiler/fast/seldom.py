"""The parts of torch that all files reach by name, and few call.

These are the dispatcher, TorchScript, autograd's graph, `torch::nn` and `torch::tensor`.
"""

import functools
import re

from kernelship.compiler.fast.brackets import OPAQUE
from kernelship.compiler.fast.declarations import Declaration, Shape, names_in

_FILE = re.compile(
    r"""/(?:
        ATen/core/(?:ivalue|\w+_type|type_factory|function|builtin_function|List|Dict|alias_info|operator_name
            |stack|blob|dispatch/|boxing/|op_registration/)
      | ATen/record_function
      | torch/(?:library|custom_class)
      | torch/csrc/(?:jit|dynamo|profiler|distributed)/
      | torch/csrc/autograd/(?:function\.|node\.|custom_function|engine|graph_task|input_|saved_var|profiler)
      | torch/csrc/api/include/torch/(?:nn/|optim/|data/|serialize|python|ordered_dict|detail/TensorData)
    )""",
    re.VERBOSE,
)
SIGNS_OF_CALLS = re.compile(
    r"\b(?:IValue|Library|Dispatcher|RegisterOperators|AutogradContext|RecordFunction)\b"
    r"|\b(?:torch|at|c10)::(?:nn|optim|jit|data|indexing|List|Dict|save|load|tensor)\b|\.index(?:_put_?)?\(\s*\{"
)
SIGNS_OF_TYPES = re.compile(rf"{SIGNS_OF_CALLS.pattern}|\bcat\s*\(")
# What PYBIND11_MODULE and TORCH_LIBRARY expand to. The project writes the body of the first.
_BINDS = re.compile(r"\b(?:pybind11|TORCH_LIBRARY(?:_IMPL|_FRAGMENT)?)_init_")
_STARTS_THE_BINDING = re.compile(r"\b(?:PyInit|pybind11_(?:exec|module_def)|TORCH_LIBRARY\w*_static_init)_")
_MAY_INSTANTIATE = re.compile(r"[<\[]")
_OF_TORCH = re.compile(r"/(?:ATen|c10|torch/csrc)/")


@functools.cache
def is_seldom_called(file: str) -> bool:
    return bool(_FILE.search(file))


@functools.cache
def needs_seldom_types(file: str) -> bool:
    """The lists that `at::cat` takes are called often, but they are made of TorchScript's."""
    return is_seldom_called(file) or "/ATen/core/IListRef" in file


def is_binding(declaration: Declaration) -> bool:
    """Not if it has template arguments or a lambda, either of which can lead to a kernel."""
    if _BINDS.search(declaration.head):
        return not _MAY_INSTANTIATE.search(
            re.sub(OPAQUE, "", declaration.text[declaration.body : declaration.end])
        )
    return bool(_STARTS_THE_BINDING.search(declaration.head))


class SeldomTypes:
    def __init__(self) -> None:
        self._theirs: set[str] = set()
        self._other_classes: set[str] = set()

    def learn(self, declaration: Declaration) -> None:
        is_definition = declaration.shape in (Shape.CLASS, Shape.ENUMERATION) and declaration.has_body
        if not needs_seldom_types(declaration.file):
            self._other_classes.update([declaration.name] if is_definition else [])
        elif is_definition or declaration.shape is Shape.ALIAS:
            self._theirs.add(declaration.name)

    def are_named_by(self, declaration: Declaration) -> bool:
        """In its head. Outside torch's own headers, such a name means something else."""
        if not _OF_TORCH.search(declaration.file):
            return False
        return not self._other_classes.issuperset(self._theirs & names_in(declaration.head))
