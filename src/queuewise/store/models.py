"""Trained models: for each cluster, numbered folders of text files with a manifest."""

from __future__ import annotations

import errno
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from queuewise.errors import PredictionError
from queuewise.store.durable import flush, make_folder, remove_stale, replace_file, temporary_name, writing
from queuewise.store.table import RETENTION_SECONDS

# Raise this when a feature or a target changes its meaning, or is new to earlier releases.
MODEL_FORMAT = 2
QUEUE_MODEL = "queue"
"""The name of the text for jobs that already wait or run. The others are LightGBM's."""
_MANIFEST = "manifest.json"
_Name = Annotated[str, msgspec.Meta(pattern=r"^\w+$")]


class _Versioned(msgspec.Struct):
    version: int
    """Of the format, as in every other file."""


class Manifest(_Versioned, forbid_unknown_fields=True):
    trained_at: int
    jobs: int
    rates: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
    sha256: dict[_Name, str]
    """Of each NAME.txt. LightGBM can crash on a damaged one."""


class Saved(NamedTuple):
    version: int
    manifest: Manifest
    texts: dict[str, str]


class Models:
    def __init__(self, store: Path, path: Path) -> None:
        self._store, self.path = store, path

    def versions(self) -> list[int]:
        return sorted(int(path.name) for path in self.path.glob("[0-9]" * 6))

    def saved_at(self) -> float:
        """When the newest version was; 0 if there is none."""
        return max((self._folder(version).stat().st_mtime for version in self.versions()[-1:]), default=0)

    def save(self, manifest: Manifest, texts: Mapping[str, str], kept: int) -> int:
        """The new version appears whole or not at all, also while another process saves one."""
        manifest = msgspec.structs.replace(
            manifest, sha256={name: _digest(text.encode()) for name, text in texts.items()}
        )
        with writing(self._store):
            make_folder(self.path)
            draft = temporary_name(self.path)
            try:
                make_folder(draft)
                for name, text in texts.items():
                    replace_file(draft / f"{name}.txt", text.encode())
                replace_file(draft / _MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
                version = self._publish(draft)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            flush(self.path)
            old = [self._folder(number) for number in self.versions()[:-kept]]
            remove_stale([*old, *self.path.glob(".new-*")], RETENTION_SECONDS)
        return version

    def _publish(self, draft: Path) -> int:
        while True:
            version = max(self.versions(), default=0) + 1
            try:
                draft.rename(self._folder(version))
                return version
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise

    def newest(self, *, of_queue: bool = False) -> Saved | None:
        """Return the newest version with LightGBM's texts, or else with only the one `of_queue`, if it has that."""
        if not (versions := self.versions()):
            return None
        file = (folder := self._folder(versions[-1])) / _MANIFEST
        try:
            content = file.read_bytes()
            if (found := msgspec.json.decode(content, type=_Versioned).version) > MODEL_FORMAT:
                raise PredictionError(
                    f"{file}: the model has format version {found}, and this queuewise knows {MODEL_FORMAT}. "
                    "Upgrade queuewise, or run `queuewise train`."
                )
            manifest, texts = msgspec.json.decode(content, type=Manifest), {}
            for name, digest in manifest.sha256.items():
                if (name == QUEUE_MODEL) != of_queue:
                    continue
                content = (file := folder / f"{name}.txt").read_bytes()
                if _digest(content) != digest:
                    raise ValueError("it has changed since it was written")
                texts[name] = content.decode()
        except (OSError, ValueError, msgspec.DecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise PredictionError(
                f"The model is damaged: {file}: {cause}. Run `queuewise train`, or delete its folder to go back to "
                "the version before."
            ) from error
        return Saved(versions[-1], manifest, texts)

    def _folder(self, version: int) -> Path:
        return self.path / f"{version:06}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
