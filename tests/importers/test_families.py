"""A module of rules registers them only when it is imported, so none may be missing from the list that imports it."""

import ast
import inspect
import pkgutil

import pytest

from oarlock.importers.mindir import rules as mindir_rules
from oarlock.importers.paddle import families
from oarlock.importers.paddle import rules as paddle_rules
from oarlock.importers.paddle.rules import training


@pytest.mark.parametrize(
    "package, index, without_rules",
    [
        (paddle_rules, families, {"common"}),
        (training, training, {"deriving"}),
        (mindir_rules, mindir_rules, {"windows"}),
    ],
    ids=["paddle", "training", "mindir"],
)
def test_every_module_of_rules_is_listed_once(package, index, without_rules):
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(index))) if isinstance(node, ast.ImportFrom)]
    listed = [alias.name for node in imports if node.module == package.__name__ for alias in node.names]
    modules = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert sorted(listed) == sorted(modules - without_rules)
