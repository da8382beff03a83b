"""Nested parameters for estimators that hold lists of ``(name, estimator)``."""

from typing import Any, ClassVar, Self


class MembersMixin:
    """Lets a search set ``name`` and ``name__parameter``, as in a pipeline."""

    #: The parameters that may be such lists.
    _member_lists: ClassVar[tuple[str, ...]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add each named member, and its parameters as ``name__parameter``.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep=deep)  # type: ignore[misc]
        for key in self._member_lists if deep else ():
            for name, member in _pairs(params[key]):
                params.setdefault(name, member)
                if hasattr(member, "get_params") and not isinstance(member, type):
                    nested = member.get_params().items()
                    params |= {f"{name}__{inner}": value for inner, value in nested}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            The keys of `get_params`. A member's name replaces that member.

        Returns
        -------
        self
            The estimator.
        """
        own = self.get_params(deep=False)
        for key in self._member_lists:
            members = params.pop(key, own[key])
            names = (params.keys() - own.keys()) & dict(_pairs(members)).keys()
            if names:
                members = [(n, params.pop(n) if n in names else m) for n, m in members]
            setattr(self, key, members)
        return super().set_params(**params)  # type: ignore[misc]


def _pairs(members: Any) -> list[tuple[str, Any]]:
    # Parameters are checked in fit, so anything may stand here.
    try:
        return [(name, member) for name, member in members if isinstance(name, str)]
    except (TypeError, ValueError):
        return []
