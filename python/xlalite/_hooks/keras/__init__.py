"""Hooks in Keras. They change no result, and each that changes speed stays out of code that it does not know."""

import functools
import importlib

import wrapt

from xlalite._hooks.keras import hooks, known_code

# For each package, the modules whose `install` adds hooks to it.
_INSTALLERS: dict[str, list[str]] = {
    "keras": ["eager", "layer_stacks", "trainer", "trainer_callbacks", "trainer_data", "trainer_metrics"],
    "tf_keras": ["layer_stacks", "tf_keras_trainer"],
}
_is_on = False


def switch(is_on: bool) -> None:
    global _is_on
    _is_on = is_on
    hooks.remove_all()
    if is_on:
        _install_once_imported()


def _install_once_imported() -> None:
    for package in _INSTALLERS:
        wrapt.register_post_import_hook(functools.partial(_install, package), package)


def _install(package: str, _: object) -> None:
    if not _is_on or importlib.import_module(package).backend.backend() != "tensorflow":
        return
    for name in _INSTALLERS[package]:
        try:
            importlib.import_module(f"{__name__}.{name}").install()
        except Exception as error:  # This version lacks what the hooks are for.
            known_code.unknown[f"{package}'s {name.replace('_', ' ')}"] = getattr(error, "name", None) or repr(error)
