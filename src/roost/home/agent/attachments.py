"""Roost's copies of the files that come with messages and tool results. These functions block."""

import codecs
import os
import re
import unicodedata
from collections.abc import Callable, Iterable

from roost.core import limits
from roost.core.attachment_names import stored_name
from roost.core.events import Attachment
from roost.core.images import Image, media_type_of
from roost.home.layout import file_error
from roost.system.disk import write_whole

_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def store(directory: str, name: str, data: bytes) -> Attachment:
    """Writes an attachment and syncs it. Its path follows from its content, so storing it again changes nothing."""
    plain_name = _plain(os.path.basename(name))
    path = f"{directory}/{stored_name(plain_name, data)}"
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        write_whole(path, data, synced=True)
    except OSError as error:
        raise file_error(error, f"store {plain_name}", "run `roost doctor`") from None
    return Attachment(path, media_type_of(data))


def _plain(name: str) -> str:
    """Keeps the letters of every script, since a chat shows this name, and nothing that a shell would act on."""
    kept = "".join(each if each in "._-" or unicodedata.category(each)[0] in "LMN" else " " for each in name)
    return re.sub(" +", "_", kept).encode()[-100:].decode(errors="ignore")


def store_masked(directory: str, name: str, data: bytes, mask: Callable[[str], str]) -> tuple[Attachment, bool]:
    """Stores a file with its keys masked. Also returns whether it held any."""
    masked = data
    if encoding := _UTF_16.get(data[:2]):  # as Windows saves text
        whole = len(data) - len(data) % 2
        masked = mask(data[:whole].decode(encoding, "surrogatepass")).encode(encoding, "surrogatepass") + data[whole:]
    # Latin-1 maps bytes to characters one for one, so a key is found in any file and nothing else changes.
    masked = mask(masked.decode("latin-1")).encode("latin-1")
    return store(directory, name, masked), masked != data


def store_images(directory: str, images: Iterable[bytes]) -> tuple[Attachment, ...]:
    """Stores those of the files that are images, as far as they fit within the size limit."""
    stored, room = [], limits.ATTACHMENT_BYTES
    for data in images:
        if (media_type := media_type_of(data)) and (room := room - len(data)) >= 0:
            stored.append(store(directory, media_type.replace("/", "."), data))
    return tuple(stored)


def load_image(attachment: Attachment) -> Image | None:
    """Returns an attachment as an image, or None if it is no image or has been deleted."""
    try:
        with open(attachment.path, "rb") as file:
            data = file.read(limits.ATTACHMENT_BYTES)
    except OSError:
        return None
    return Image(media_type, data) if (media_type := media_type_of(data)) else None


def with_attachments(text: str, attachments: Iterable[Attachment]) -> str:
    return text + "".join(f"\n[Attached: {attachment.path}]" for attachment in attachments)
