"""A Griffe extension that gives `@pytree` classes their constructors in the API reference."""

import griffe

# Griffe reads the source without running it, and builds `__init__` only for names from dataclasses.
DATACLASS = griffe.ExprName("dataclasses.dataclass")
FIELD = griffe.ExprName("dataclasses.field")


class PytreeDataclasses(griffe.Extension):
    """Treat `@pytree` as `@dataclasses.dataclass`, and `static()` as `dataclasses.field()`."""

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        for decorator in cls.decorators:
            if decorator.callable_path.endswith(".pytree"):
                decorator.value = DATACLASS
        for member in cls.members.values():
            value = member.value if isinstance(member, griffe.Attribute) else None
            if isinstance(value, griffe.ExprCall) and value.canonical_path.endswith(".static"):
                member.value = griffe.ExprCall(FIELD, value.arguments)
