"""The description of a model to fit."""

from dataclasses import dataclass, field

from knownby.user_code import get_display_name, is_estimator_object, is_reference


@dataclass(frozen=True)
class ModelConfig:
    """A baseline or family by name, an estimator by path or reference, or a blend of `members`."""

    name: str
    settings: dict[str, object] = field(default_factory=dict)
    members: tuple[ModelConfig, ...] = ()
    is_baseline: bool = field(default=False, metadata={"key": "rule"})

    @property
    def is_user_estimator(self) -> bool:
        """Whether it is an estimator that the user gave as an object or a factory."""
        return not self.is_baseline and " " not in self.name and is_reference(self.name)

    @property
    def title(self) -> str:
        """The display name: `name` without an estimator's module path."""
        if self.is_user_estimator:
            # The suffix tells a factory from a baseline or family of the same name.
            return get_display_name(self.name) + ("" if is_estimator_object(self.name) else "()")
        is_import_path = not self.is_baseline and " " not in self.name
        return self.name.rpartition(".")[2] if is_import_path else self.name
