"""A checkpoint file: an uncompressed ZIP archive of a description and the entries of a journal."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile, is_zipfile

from polyad.errors import InputError
from polyad.files import reading, replacing

DESCRIPTION = "polyad-checkpoint.json"
NO_CHECKPOINT = "this is not a checkpoint, so it is left as it is; name a new file"


def read_checkpoint(path: Path, run: Mapping[str, str]) -> dict[str, bytes]:
    """The entries, if the file describes the same run. Each key of ``run`` names a difference."""
    with reading(path, "a checkpoint"):
        if not is_zipfile(path):
            raise InputError(NO_CHECKPOINT)
        with ZipFile(path) as archive:
            members = {own.filename: own for own in archive.infolist()}
            packed = any(own.compress_type != ZIP_STORED for own in members.values())
            if packed or DESCRIPTION not in members:
                raise InputError(NO_CHECKPOINT)
            theirs = json.loads(archive.read(members.pop(DESCRIPTION)))
            for difference, ours in run.items():
                if (own := theirs.get(difference)) != ours:
                    # A digest, or a long description, would tell the reader nothing.
                    shown = "" if ours[0] == "#" or len(ours) > 300 else f" ({own}, not {ours})"
                    raise InputError(
                        f"this checkpoint is from {difference}{shown}; "
                        "name a new file, or delete it to start afresh"
                    )
            return {name: archive.read(own) for name, own in members.items()}


def write_checkpoint(path: Path, run: Mapping[str, str], entries: Mapping[str, bytes]) -> None:
    """Write the file whole or not at all, even if the power fails."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        with ZipFile(file, "w") as archive:
            archive.writestr(DESCRIPTION, json.dumps(run))
            for name, packed in entries.items():
                archive.writestr(name, packed)
        file.flush()
        os.fsync(file.fileno())
