"""The interface to LLVM for every back end: parse IR, optimise it, emit code, and load code."""

import functools
import re
import threading

from llvmlite import binding

# LLVM is used by one thread at a time, because a target machine keeps state between compilations.
_LOCK = threading.RLock()
# llvmlite's memory manager reserves no room for the global offset table that follows an object's writable
# data, and aborts if that table crosses into another page. The manager does reserve the data's alignment as
# extra room, so one page-aligned byte gives the table a spare page.
_SPARE_PAGE = "\n@tw_spare_page = global i8 0, align 4096\n"


@functools.cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def _new_machine(triple: str, chip: str = "", features: str = "") -> binding.TargetMachine:
    _initialize()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(chip, features, opt=2, reloc="pic", codemodel="small")


def with_attributes(text: str, attributes: dict[str, str]) -> str:
    """Return the IR with these string attributes, and `nounwind`, on every function that it defines.

    The text is edited because llvmlite cannot set string attributes on a parsed function. Each `define` must
    be on one line that ends with the opening brace. A function that was skipped would silently be compiled
    for the wrong processor, so any other form is an error.
    """
    suffix = " ".join(f"{quote(key)}={quote(value)}" for key, value in attributes.items())
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if line.lstrip().startswith("define "):
            if not line.endswith(" {"):
                raise ValueError(f"A function's first line must end with its opening brace: {line}")
            lines[number] = f"{line.removesuffix(' {')} nounwind {suffix} {{"
    return "\n".join(lines)


def quote(text: str) -> str:
    """Return the text as a quoted, escaped string of LLVM IR."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


class _Passes(binding.ModulePassManager):  # type: ignore[misc]
    """A pass manager that frees its passes. llvmlite's class inherits an empty `_dispose`, and leaks them."""

    _dispose = binding.NewPassManager._dispose


class ChipCompiler:
    """Compiles IR text for one chip. The function `compiler` returns a shared instance.

    The IR must name no triple or data layout. Several texts are optimised separately and then linked. Each
    compilation has its own LLVM context, so that its types and constants are freed afterwards.
    """

    def __init__(self, triple: str, chip: str, features: str) -> None:
        self._machine = _new_machine(triple, chip, features)
        self._header = f'target datalayout = "{self._machine.target_data}" target triple = "{triple}" '

    def assembly(self, *texts: str) -> str:
        with _LOCK, binding.create_context() as context, self._link(texts, context) as module:
            return str(self._machine.emit_assembly(module))

    def object(self, *texts: str, hidden: tuple[str, ...] = ()) -> bytes:
        """Compile and link LLVM IR modules into an object file. The `hidden` symbols are not exported."""
        with _LOCK, binding.create_context() as context, self._link(texts, context) as module:
            for value in (*module.functions, *module.global_variables) if hidden else ():
                if value.name in hidden:
                    value.linkage = "internal"
            return bytes(self._machine.emit_object(module))

    def loadable(self, text: str, *more_texts: str) -> bytes:
        """Compile LLVM IR to an object file for `LoadedObject`, padded to avoid an llvmlite loader bug."""
        return self.object(text + _SPARE_PAGE, *more_texts)

    def _link(self, texts: tuple[str, ...], context: binding.ContextRef) -> binding.ModuleRef:
        module = self._optimized(texts[0], context)
        for text in texts[1:]:
            module.link_in(self._optimized(text, context))
        return module

    def _optimized(self, text: str, context: binding.ContextRef) -> binding.ModuleRef:
        """Parse the IR and run a few clean-up passes. The emitters do their own vectorising and unrolling."""
        module = binding.parse_assembly(self._header + text, context)
        try:
            module.verify()
        except RuntimeError:
            module.close()  # A module must be freed before its context.
            raise
        # A pass builder cannot be reused: llvmlite leaves callbacks in it that point into this run's stack.
        options = binding.create_pipeline_tuning_options()
        with _Passes() as passes, binding.create_pass_builder(self._machine, options) as builder:
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, builder)
        return module


@functools.cache
def compiler(triple: str, chip: str = "", features: str = "") -> ChipCompiler:
    return ChipCompiler(triple, chip, features)


class LoadedObject:
    """An object file that is linked into this process. Its code is unloaded when this instance is freed."""

    def __init__(self, code: bytes) -> None:
        with _LOCK:
            machine = _new_machine(binding.get_process_triple())
            # llvmlite's memory manager keeps the sections together, as the small code model needs.
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine, use_lmm=True)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))

    def publish(self, symbol: str) -> None:
        """Make the symbol visible to objects that are loaded later. This instance must then stay alive."""
        binding.add_symbol(symbol, self.address(symbol))
