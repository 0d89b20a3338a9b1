"""The rules, by family. Importing a module registers its rules."""

from oarlock.importers.paddle.rules import control as control
from oarlock.importers.paddle.rules import elementwise as elementwise
