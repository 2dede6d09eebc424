"""Recognises audio files: by name, whether one is to be transcribed, and by content, which format it has."""

import os
import re

# MP4 and WebM mostly hold video, so they count only under the names that chat apps give to a recording.
_AUDIO_NAME = re.compile(
    r"\.(aac|aiff?|amr|caf|flac|m4a|mp3|mpga|oga|ogg|opus|wav|weba|wma)$"
    r"|(^|-)(voice|video.?note|audio.?(message|clip))[^a-z]*\.(mp4|webm)$",
    re.IGNORECASE,
)
_SIGNATURES = {
    "ogg": rb"OggS",
    "flac": rb"fLaC",
    "wav": rb"RIFF.{4}WAVE",
    "m4a": rb".{4}ftyp",
    "webm": rb"\x1a\x45\xdf\xa3",
    "mp3": rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",  # an ID3 tag is no sign: other formats may begin with one too
}


def is_audio(path: str) -> bool:
    return bool(_AUDIO_NAME.search(os.path.basename(path)))


def extension_for(path: str, data: bytes) -> str:
    """The extension to send a file under. OpenAI goes by it alone, and takes as `.ogg` what it refuses as `.opus`."""
    by_content = (extension for extension, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL))
    return next(by_content, path.rpartition(".")[2].lower())
