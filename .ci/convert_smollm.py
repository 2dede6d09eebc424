"""Downloads SmolLM2-135M-Instruct and writes it for llama.cpp: convert_smollm.py DOWNLOAD_DIR OUT.gguf."""

import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, GGUFWriter, TensorNameMap, TokenType
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The tests rely on what exactly this model says.
SHA256 = {
    "config.json": "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
    "tokenizer.json": "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
}
SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "rope.freq_base": "rope_theta",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
FLOAT_SETTINGS = ("rope_theta", "rms_norm_eps")

Json = dict[str, Any]


def fetch(name: str, directory: str) -> bytes:
    content = Path(hf_hub_download(REPOSITORY, name, cache_dir=directory)).read_bytes()
    if hashlib.sha256(content).hexdigest() != SHA256[name]:
        sys.exit(f"{name} of {REPOSITORY} has changed. Try the tests with it, then update its checksum in {__file__}.")
    return content


def tensors_in(safetensors: bytes) -> Iterator[tuple[str, np.ndarray]]:
    """The file is a length, a JSON index of that length, and the data: here all bfloat16, the top half of a float32."""
    data_begins = 8 + int.from_bytes(safetensors[:8], "little")
    data = memoryview(safetensors)[data_begins:]
    for name, entry in json.loads(safetensors[8:data_begins]).items():
        if name != "__metadata__":
            halves = np.frombuffer(data[slice(*entry["data_offsets"])], "<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """Within a head, the checkpoint rotates row i with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    heads = range(0, len(matrix), head_size)
    return matrix[[head + row + shift for head in heads for row in range(half) for shift in (0, half)]]


def write_tokenizer(writer: GGUFWriter, tokenizer: Json, config: Json) -> None:
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"]}
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in ids])
    writer.add_token_types([TokenType.CONTROL if number in control else TokenType.NORMAL for number in ids])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def convert(directory: str, out: str) -> None:
    config = json.loads(fetch("config.json", directory))
    writer = GGUFWriter(out, "llama")
    for key, source in SETTINGS.items():
        add = writer.add_float32 if source in FLOAT_SETTINGS else writer.add_uint32
        add(f"llama.{key}", config[source])
    write_tokenizer(writer, json.loads(fetch("tokenizer.json", directory)), config)
    renamed = TensorNameMap(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors_in(fetch("model.safetensors", directory)):
        layer = renamed[name.removesuffix(".weight")]
        if layer.endswith(("attn_q", "attn_k")):
            tensor = pair_rotary_rows(tensor, config["hidden_size"] // config["num_attention_heads"])
        writer.add_tensor(f"{layer}.weight", tensor)  # float32 is exact, so that CPUs differ as little as they can
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
