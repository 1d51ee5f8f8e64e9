"""Follows the rules from the project's own code, until kept code has no new name."""

from collections import defaultdict
from collections.abc import Iterable

from kernelship.compiler.fast.bodies import Pass
from kernelship.compiler.fast.declarations import Declaration, members_of, names_in
from kernelship.compiler.fast.rules import NAMED_BY_THE_LANGUAGE, Rule, for_members
from kernelship.compiler.fast.seldom import SeldomTypes


class Reach:
    """What a pass keeps so far. It only grows, as more rules are added."""

    def __init__(self, purpose: Pass, seldom: SeldomTypes) -> None:
        self.kept: set[Declaration] = set()
        self.emptied: set[Declaration] = set()
        self.names = {"", *NAMED_BY_THE_LANGUAGE}
        self._purpose, self._seldom = purpose, seldom
        self._waiting: dict[str, list[Rule]] = defaultdict(list)

    def add(self, rules: Iterable[Rule]) -> None:
        ready = list(rules)
        while ready:
            rule = ready.pop()
            for name in rule.names:
                if name not in self.names:
                    self._waiting[name].append(rule)
                    break
            else:
                if rule.declaration and self._purpose.omits(rule.declaration, self._seldom):
                    continue
                ready += rule.then() if rule.then else ()
                names = set(rule.brings)
                if rule.declaration and rule.declaration not in self.kept:
                    names |= names_in(self._keep(rule.declaration))
                    ready += for_members(rule.declaration)
                for name in names - self.names:
                    self.names.add(name)
                    ready += self._waiting.pop(name, ())

    def _keep(self, declaration: Declaration) -> str:
        """The text that is kept with it. A class's members have rules of their own."""
        self.kept.add(declaration)
        if self._purpose.empties(declaration):
            self.emptied.add(declaration)
        elif not members_of(declaration):
            return declaration.source
        return declaration.text[declaration.start : declaration.body]
