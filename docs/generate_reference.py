"""Write `reference.md` from the signatures and docstrings of the names that knownby exports."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import knownby

HEADER = """# Python reference

Generated from the docstrings by `python docs/generate_reference.py`. See [Python](python.md) for
examples, and [commands](commands.md) for the keys of each result."""
MAX_LINE_LENGTH = 100


def render_reference() -> str:
    blocks = [HEADER]
    for name in sorted(knownby.__all__, key=lambda name: name != "Project"):
        value = getattr(knownby, name)
        node = ast.parse(inspect.getsource(value)).body[0]
        blocks.append(f"## `knownby.{name}`")
        if isinstance(node, ast.ClassDef):
            blocks += render_class(node)
        elif isinstance(node, ast.FunctionDef):
            blocks += (render_signature(name, node), render_docstring(node))
    return "\n\n".join(blocks) + "\n"


def render_class(node: ast.ClassDef) -> Iterator[str]:
    methods = [item for item in node.body if isinstance(item, ast.FunctionDef)]
    if node.name == "Project":
        yield render_signature(node.name, next(m for m in methods if m.name == "__init__"))
    elif node.bases:
        yield f"A subclass of {', '.join(f'`{ast.unparse(base)}`' for base in node.bases)}."
    elif fields := [ast.unparse(item) for item in node.body if isinstance(item, ast.AnnAssign)]:
        yield format_call(node.name, ["*" if "KW_ONLY" in field else field for field in fields], "")
    yield render_docstring(node)
    for method in methods:
        if not method.name.startswith("_") and ast.get_docstring(method):
            yield f"### `{node.name}.{method.name}`"
            if "property" not in map(ast.unparse, method.decorator_list):
                yield render_signature(method.name, method)
            yield render_docstring(method)


def render_signature(name: str, node: ast.FunctionDef) -> str:
    parameters = re.split(r", (?![^\[]*\])", ast.unparse(node.args))
    returns = ast.unparse(node.returns) if node.returns else "None"
    suffix = "" if returns == "None" else f" -> {returns}"
    return format_call(name, [p.replace("=", " = ") for p in parameters if p != "self"], suffix)


def format_call(name: str, parameters: list[str], suffix: str) -> str:
    text = f"{name}({', '.join(parameters)}){suffix}"
    if len(text) > MAX_LINE_LENGTH:
        text = f"{name}(\n{''.join(f'    {parameter},\n' for parameter in parameters)}){suffix}"
    return f"```text\n{text}\n```"


def render_docstring(node: ast.ClassDef | ast.FunctionDef) -> str:
    """Return the docstring as Markdown, with its `Args` as a list."""
    text, _, arguments = (ast.get_docstring(node) or "").partition("Args:\n")
    return text + re.sub(r"(?m)^    (\w+):", r"- `\1`:", arguments)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render_reference(), encoding="utf-8")
