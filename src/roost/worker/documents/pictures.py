"""Fits a picture within what every provider accepts. One that is refused would cost the chat all its pictures."""

import io

from PIL import ExifTags, Image, ImageOps

from roost.core import limits
from roost.worker.documents import Converted, Unreadable, too_much


def fitted(data: bytes) -> Converted:
    try:
        picture: Image.Image = Image.open(io.BytesIO(data))
    except Image.DecompressionBombError:
        raise Unreadable(too_much("it has too many pixels")) from None
    text = f"A picture ({picture.format}, {picture.width} x {picture.height} pixels)."
    is_animated = getattr(picture, "is_animated", False) and picture.format != "MPO"  # a camera's JPEG
    is_turned = picture.getexif().get(ExifTags.Base.Orientation, 1) != 1
    if len(data) <= limits.PICTURE_BYTES and max(picture.size) <= limits.PICTURE_PIXELS:
        picture.load()  # fails if it is damaged
        if not (is_animated or is_turned or picture.format == "GIF"):  # Gemini takes no GIF
            return Converted(text, data)
    box = limits.PICTURE_PIXELS, limits.PICTURE_PIXELS
    picture.draft(None, box)  # a JPEG is decoded at less than its full size
    picture = ImageOps.exif_transpose(picture)
    if picture.mode == "I;16":  # converting would clip it to white
        picture = picture.point(lambda grey: grey / 256)
    picture = picture.convert("RGBA")
    picture.thumbnail(box)
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    for quality in (90, 60):  # at the second, even noise fits
        flat.save(saved := io.BytesIO(), "JPEG", quality=quality)
        if saved.tell() <= limits.PICTURE_BYTES:
            break
    shown = "Its first frame" if is_animated else "It"
    return Converted(f"{text} {shown} is shown at {flat.width} x {flat.height}.", saved.getvalue())
