"""Running the checker once for each module that mypy analyses.

mypy has no hook for a whole module. But it starts on each by declaring `__name__: str`, in every mode, so the first
analysis of `str` in a module serves as one. That also reaches code which has no annotation at all.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping

from mypy.checker import TypeChecker
from mypy.errors import CompileError
from mypy.nodes import Block, MypyFile
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, MethodContext, Plugin, ReportConfigContext
from mypy.semanal import SemanticAnalyzer
from mypy.typeanal import TypeAnalyser
from mypy.types import Type

from shapegrad.checker import Location, Project, SettingsError, find_settings, search_path
from shapegrad.checker.columns import Columns
from shapegrad.checker.frontend.sources import decoded
from shapegrad.checker.report import UNPROVED
from shapegrad.mypy_plugin import editable, freshness, messages


class ShapePlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        editable.show_package_to_mypy()
        self._shadows = {os.path.realpath(real): shadow for real, shadow in options.shadow_file or ()}
        try:
            settings = find_settings(os.path.dirname(options.config_file or "") or os.curdir)
        except SettingsError as error:
            raise CompileError([f"shapegrad: error: {error}"]) from None
        if settings.require_proved and UNPROVED not in options.disable_error_code:
            options.enable_error_code.append(UNPROVED)
            options.enabled_error_codes.add(messages.UNCHECKED)
        self._project = Project(self._find_module, self._read_source, settings=settings)
        self._cache = freshness.CacheKeys(options, self._read_source, settings)
        self._daemon = freshness.DaemonTriggers(options, self._read_source)
        self._analyzer: SemanticAnalyzer | None = None
        self._roots: list[str] = []
        self._whole_items: dict[str, dict[tuple[int | None, int | None], str]] = {}
        """For each module, the type of each `item()` call that gives no float, by where the call ends."""

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname != "builtins.str":
            return None
        return self._enter_module if self._analyzer is None or _is_waiting(self._analyzer.cur_mod_node) else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        return self._type_item if fullname.endswith(".item") and fullname.startswith("shapegrad.") else None

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        if ctx.path.endswith(".pyi"):
            return None
        return self._cache.load(ctx.id) if ctx.is_check else self._cache.save(ctx.id)

    def _enter_module(self, ctx: AnalyzeTypeContext) -> Type:
        assert isinstance(ctx.api, TypeAnalyser) and isinstance(ctx.api.api, SemanticAnalyzer)
        self._analyzer = ctx.api.api
        if _is_waiting(self._analyzer.cur_mod_node):
            self._check(self._analyzer, self._analyzer.cur_mod_node)
        # The module no longer waits, so this goes to mypy's own analysis, or to another plugin's.
        return ctx.api.analyze_type(ctx.type)

    def _type_item(self, ctx: MethodContext) -> Type:
        assert isinstance(ctx.api, TypeChecker)
        self._daemon.record_function(ctx.api.tree, ctx.api.tscope.current_target())
        calls, line = self._whole_items.get(ctx.api.tree.fullname, {}), ctx.context.end_line
        name = calls.get((line, ctx.context.end_column)) or calls.get((line, None))
        return ctx.default_return_type if name is None else ctx.api.named_type(f"builtins.{name}")

    def _check(self, analyzer: SemanticAnalyzer, tree: MypyFile) -> None:
        if self._daemon.enter(tree):
            self._project.refresh()
        self._whole_items.pop(tree.fullname, None)
        if tree.path in analyzer.errors.ignored_files or _is_skipped(tree) or not os.path.isfile(tree.path):
            return
        root = _root_of(tree)
        if root not in self._roots:
            self._roots.append(root)
        try:
            report = self._project.check(tree.path, tree.fullname)
        except (SyntaxError, OSError) as error:
            # mypy reads the syntax of Pythons newer than the one that runs it.
            messages.show_unreadable(analyzer.errors, error)
            return
        self._whole_items[tree.fullname] = self._by_end(tree.path, report.whole_items)
        # mypy would trust the module's own file if its size and the second of its last edit are unchanged.
        self._cache.record(tree.fullname, [tree.path, *report.modules_read.values()])
        self._daemon.record(tree, [*report.modules_read, *report.modules_missing])
        messages.show(analyzer.errors, tree.path, report, Columns(lambda path: decoded(self._read_source(path))))

    def _by_end(self, path: str, calls: Mapping[Location, str]) -> dict[tuple[int | None, int | None], str]:
        """mypy's parsers count columns alike only in ASCII, so any other line stands for all its calls."""
        lines = self._read_source(path).splitlines() if calls else []
        return {
            (at.end_line, at.end_column if lines[at.end_line - 1].isascii() else None): name
            for at, name in calls.items()
        }

    def _find_module(self, name: str) -> str | None:
        known = (self._modules or {}).get(name)
        if known is not None:
            path = known.path.removesuffix("i") if known.is_stub else known.path
            if os.path.isfile(path):
                return path
        # mypy has not loaded the source: it lacks `py.typed`, has stubs elsewhere, or its import is not followed.
        return search_path([*self._roots, *self.options.mypy_path, *sys.path])(name)

    def _read_source(self, path: str) -> bytes:
        with open(self._shadows.get(os.path.realpath(path), path) if self._shadows else path, "rb") as file:
            return file.read()


def _is_waiting(tree: MypyFile) -> bool:
    return not tree.is_stub and not freshness.was_entered(tree)


def _is_skipped(tree: MypyFile) -> bool:
    """A `# type: ignore` at the top leaves a module one unreachable block, or none."""
    return all(isinstance(statement, Block) and statement.is_unreachable for statement in tree.defs)


def _root_of(tree: MypyFile) -> str:
    """Return the folder from which the module's dotted name counts."""
    folder = os.path.abspath(tree.path)
    for _ in range(tree.fullname.count(".") + 1 + tree.is_package_init_file()):
        folder = os.path.dirname(folder)
    return folder
