"""Run scripts that import the same library, paying for that import once, and with opconform out of reach.

Arguments: a module to import first, then groups of scripts, each a list apart by commas. A group shares a
process, and so a compiler that has warmed up. How each script ended is written beside it, as NAME.ending.
"""

import ast
import importlib
import os
import runpy
import sys
from pathlib import Path


def ending(script):
    try:
        runpy.run_path(str(script), run_name="__main__")
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return "finished"


def main(module, *groups):
    sys.modules["opconform"] = None
    importlib.import_module(module)
    for group in groups:
        scripts = list(map(Path, group.split(",")))
        for script in scripts:
            statements = ast.parse(script.read_text()).body
            imports = [one for one in statements if isinstance(one, ast.Import | ast.ImportFrom)]
            exec(compile(ast.Module(imports, []), script, "exec"), {})
            script.with_suffix(".ending").write_text("died")
        if not (pid := os.fork()):
            for script in scripts:
                script.with_suffix(".ending").write_text(ending(script))
            os._exit(0)
        os.waitpid(pid, 0)


main(*sys.argv[1:])
