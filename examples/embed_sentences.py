"""Embeds sentences with all-MiniLM-L6-v2, and shows which two are closest in meaning.

    pip install '.[onnx]' huggingface_hub tokenizers   # in the checkout
    python examples/embed_sentences.py ["a sentence" "another" ...]

The model (90 MB, Apache 2.0, by the Sentence Transformers project) is downloaded from the Hugging Face Hub once.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import stridewise as sw
from stridewise.onnx import InferenceSession

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The kettle has just boiled.",
    "Our train was cancelled because of snow.",
    "There is hot water for tea.",
    "Bad weather stopped all rail services today.",
]


def embed(sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean of its tokens' states, without the padding."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    encoded = tokenizer.encode_batch(sentences)
    feed = {
        "input_ids": np.array([each.ids for each in encoded]),
        "attention_mask": np.array([each.attention_mask for each in encoded]),
        "token_type_ids": np.array([each.type_ids for each in encoded]),
    }
    (states,) = InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), fallback=False).run(None, feed)
    totals = sw.matmul(feed["attention_mask"][:, None].astype(np.float32), states)[:, 0]
    return sw.divide(totals, sw.reduce("l2", totals, axis=1, keepdims=True))


def main() -> None:
    sentences = sys.argv[1:] or SENTENCES
    if len(sentences) < 2:
        sys.exit("Give at least two sentences.")
    vectors = embed(sentences)
    similarity = sw.matmul(vectors, vectors.T)
    np.fill_diagonal(similarity, -np.inf)
    for sentence, row in zip(sentences, similarity):
        print(f"{row.max():5.2f}  {sentence}  ->  {sentences[row.argmax()]}")


if __name__ == "__main__":
    main()
