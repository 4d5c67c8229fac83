"""numba compiler pipelines that optimise each kernel once, which shortens the first run.

By default numba optimises a function three times and generates its machine code, and repeats that in every caller,
including the wrapper that unboxes the Python arguments.
"""

from typing import Any

from llvmlite.binding import create_new_module_pass_manager
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _KernelLibrary(JITCodeLibrary):
    """Runs the module passes once, after the inner functions are linked in, and leaves the wrapper unoptimised."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.name.startswith("_ZN7cpython"):
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _InnerLibrary(_KernelLibrary):
    """Keeps the LLVM IR for callers to link, and generates no machine code."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"  # discardable where it has no caller
        self._shared_module = self._final_module.clone()
        pass_manager = create_new_module_pass_manager()
        pass_manager.add_global_dead_code_eliminate_pass()
        pass_manager.run(self._final_module, self._codegen._pass_builder())


class KernelCompiler(Compiler):
    library_class = _KernelLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class InnerCompiler(KernelCompiler):
    library_class = _InnerLibrary
