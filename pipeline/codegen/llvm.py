"""The way into LLVM, for every back end: parse, optimise, emit, and load into this process."""

import functools
import re
import threading

from llvmlite import binding

# A target machine keeps state between compilations, and a module is built in several calls.
_LOCK = threading.RLock()
_DEFINITION = re.compile(r"^(define .*) \{$", re.MULTILINE)
# llvmlite's memory manager reserves nothing for the table of library calls that follows an object's writable
# data, and aborts if that table crosses into another page. It does add the data's alignment, as slack.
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
    """The IR with these attributes on each function whose `define` takes one line."""
    written = " ".join(f"{quote(key)}={quote(value)}" for key, value in attributes.items())
    return _DEFINITION.sub(lambda match: f"{match[1]} nounwind {written} {{", text)


def quote(text: str) -> str:
    """Any text as a quoted string of LLVM IR."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


class _Passes(binding.ModulePassManager):  # type: ignore[misc]
    """llvmlite's own class inherits an empty `_dispose` first, and so never frees its passes."""

    _dispose = binding.NewPassManager._dispose


class Compiler:
    """Compiles IR text, which names no triple or data layout, for one chip. Get one from `compiler`.

    Several texts are optimised apart and then linked. Each compilation has a context of its own, so
    that nothing of it stays in memory.
    """

    def __init__(self, triple: str, chip: str, features: str) -> None:
        self._machine = _new_machine(triple, chip, features)
        self._header = f'target datalayout = "{self._machine.target_data}" target triple = "{triple}" '

    def assembly(self, *texts: str) -> str:
        with _LOCK, binding.create_context() as context, self._link(texts, context) as module:
            return str(self._machine.emit_assembly(module))

    def object(self, *texts: str, hidden: tuple[str, ...] = ()) -> bytes:
        """An object file, in which the `hidden` symbols only join the texts and are not exported."""
        with _LOCK, binding.create_context() as context, self._link(texts, context) as module:
            for value in (*module.functions, *module.global_variables) if hidden else ():
                if value.name in hidden:
                    value.linkage = "internal"
            return bytes(self._machine.emit_object(module))

    def loadable(self, text: str) -> bytes:
        """An object file for `LoadedObject`, whatever the size of its data."""
        return self.object(text + _SPARE_PAGE)

    def _link(self, texts: tuple[str, ...], context: binding.ContextRef) -> binding.ModuleRef:
        module = self._optimized(texts[0], context)
        for text in texts[1:]:
            module.link_in(self._optimized(text, context))
        return module

    def _optimized(self, text: str, context: binding.ContextRef) -> binding.ModuleRef:
        """Emitters write vectors and unrolled loops themselves, so a few clean-up passes are enough."""
        module = binding.parse_assembly(self._header + text, context)
        try:
            module.verify()
        except RuntimeError:
            module.close()  # before its context
            raise
        # A builder serves one run only: llvmlite leaves callbacks in it that point into that run's stack.
        options = binding.create_pipeline_tuning_options()
        with _Passes() as passes, binding.create_pass_builder(self._machine, options) as builder:
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, builder)
        return module


@functools.cache
def compiler(triple: str, chip: str = "", features: str = "") -> Compiler:
    return Compiler(triple, chip, features)


class LoadedObject:
    """An object file, linked into this process for as long as this value lives."""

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
        """Lets objects that are loaded later refer to the symbol. This value must then live for ever."""
        binding.add_symbol(symbol, self.address(symbol))
