"""A code generator beside numba's own, so that the user's functions compile as they always did.

numba links and optimises each function together with all that it calls, and makes machine code of
it, so a step five calls deep is compiled six times. Here that is done once, for the kernel.
"""

from typing import Any

from llvmlite import binding
from numba import _dynfunc
from numba.core import codegen, cpu, registry
from numba.core.compiler_lock import global_compiler_lock

from bigLSH.kernels.simd import processors


class _Library(codegen.JITCodeLibrary):
    is_step = False
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        """A step only notes what it calls. A kernel takes a copy of each step that it can reach."""
        if self.is_step:
            self._finalized = True
            return
        module, called = self._final_module, list(dict.fromkeys(self._linking_libraries))
        self._own = {function.name for function in module.functions if not function.is_declaration}
        for library in called:
            if getattr(library, "is_step", False):
                called += [
                    new for new in dict.fromkeys(library._linking_libraries) if new not in called
                ]
                module.link_in(library._final_module, preserve=True)
        self._linking_libraries = [
            other for other in called if not getattr(other, "is_step", False)
        ]
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # A private step may be fitted to its callers, and is never taken for a namesake.
            if not function.is_declaration and function.name not in self._own:
                function.linkage = binding.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Codegen(codegen.JITCPUCodegen):
    _library_class = _Library

    def _get_host_cpu_name(self) -> str:
        return processors.target().name

    def _get_host_cpu_features(self) -> str:
        return processors.target().features


class _Context(cpu.CPUContext):
    """Shares numba's tables of implementations, for `min` and the like are compiled into those."""

    def __init__(self) -> None:
        shared = registry.cpu_target.target_context
        with global_compiler_lock:
            self.__dict__ = vars(shared.subtarget(_internal_codegen=_Codegen("bigLSH")))

    def post_lowering(self, module: Any, library: Any) -> None:
        super().post_lowering(module, library)
        library.is_step = True
        for function in module.functions:  # one huge function compiles slowly, and runs no faster
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")

    def create_cpython_wrapper(self, library: Any, *arguments: Any, **keywords: Any) -> None:
        super().create_cpython_wrapper(library, *arguments, **keywords)
        library.is_step = False

    def get_executable(self, library: Any, description: Any, environment: Any) -> Any:
        if not library.is_step:
            return super().get_executable(library, description, environment)
        # numba files a function under its entry point, though a step has no code to enter.
        module = description.lookup_module()
        return _dynfunc.make_function(module, description.qualname, "", 0, environment, (library,))


class _Target:
    options = cpu.CPUTargetOptions
    typing_context = registry.cpu_target.typing_context
    target_context = _Context()


TARGET = _Target()
