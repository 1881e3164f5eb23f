"""Applies `pocl_patch` in every Python process that has this folder on its path, once it imports pyopencl."""

import sys
from importlib.machinery import PathFinder


class _PatchAfterImport:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "pyopencl" else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                import pocl_patch

                execute(module)
                pocl_patch.install(module)

            spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _PatchAfterImport)
