"""Runs libraries that are built on ONNX Runtime, on the real one and after `stridewise.onnx.install()`, and compares.

The libraries go into a virtual environment of their own, with this checkout. Models come with them or from the model
hub, about 1 GB in all.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
TEXTS = ["The quick brown fox jumps over the lazy dog.", "Small tools that do one job well are easy to trust."]
MINILM = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-3
"""Of the largest value of a float result. Texts and integers must be equal."""
SPECTROGRAM_TOLERANCE = 0.15
"""Of its norm. Kokoro takes the phase of rounding noise, so even ONNX Runtime's optimisations move it by 0.05."""
VOICE = "voice.bin"

Results = dict[str, Any]
library = importlib.import_module
"""The clients are not installed where the project's types are checked."""


def downloaded(repository: str, name: str) -> str:
    return library("huggingface_hub").hf_hub_download(repository, name)


def magika() -> Results:
    paths = [ROOT / name for name in ("README.md", "run.py", "pyproject.toml", "docs/performance.svg")]
    found = library("magika").Magika().identify_paths(paths)
    return {"labels": [str(each.output.label) for each in found], "scores": [each.score for each in found]}


def fastembed() -> Results:
    embedding, descriptions = library("fastembed").TextEmbedding, library("fastembed.common.model_description")
    embedding.add_custom_model(
        MINILM,
        pooling=descriptions.PoolingType.MEAN,
        normalization=True,
        sources=descriptions.ModelSource(hf=MINILM),
        dim=384,
        model_file="onnx/model.onnx",
    )
    return {"embeddings": list(embedding(MINILM, cache_dir="fastembed").embed(TEXTS))}


def optimum() -> Results:
    """Exports a decoder, and generates with and without an `IOBinding`."""
    models, tokenizers = library("optimum.onnxruntime"), library("transformers").AutoTokenizer
    encoder = models.ORTModelForFeatureExtraction.from_pretrained(MINILM, subfolder="onnx", file_name="model.onnx")
    batch = tokenizers.from_pretrained(MINILM)(TEXTS, padding=True, return_tensors="pt")
    results = {"states": encoder(**batch).last_hidden_state}
    decoder = models.ORTModelForCausalLM.from_pretrained("distilbert/distilgpt2", export=True)
    prompt = tokenizers.from_pretrained("distilbert/distilgpt2")(TEXTS[1], return_tensors="pt")
    for decoder.use_io_binding in (False, True):
        tokens = decoder.generate(**prompt, max_new_tokens=16, do_sample=False)
        results["bound tokens" if decoder.use_io_binding else "tokens"] = tokens
    return results


def rapidocr() -> Results:
    opencv, page = library("cv2"), np.full((200, 960, 3), 255, np.uint8)
    for line, text in enumerate(TEXTS):
        opencv.putText(page, text, (20, 70 + 80 * line), opencv.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    found = library("rapidocr").RapidOCR()(page)
    return {"texts": found.txts, "boxes": found.boxes, "scores": found.scores}


def piper() -> Results:
    """Without noise, which the two runtimes draw differently."""
    name, package = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", library("piper")
    voice = package.PiperVoice.load(*[downloaded("rhasspy/piper-voices", name + end) for end in ("", ".json")])
    chunks = voice.synthesize(" ".join(TEXTS), package.SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
    return {"audio": np.concatenate([each.audio_float_array for each in chunks])}


def kokoro() -> Results:
    """A made-up voice gives noise, which can only be checked for its length and for being finite."""
    has_voice = os.path.exists(VOICE)
    styles = np.fromfile(VOICE, np.float32) if has_voice else np.zeros(510 * 256, np.float32)
    np.savez("voices.npz", only=styles.reshape(-1, 1, 256))
    model = downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    audio, _ = library("kokoro_onnx").Kokoro(model, "voices.npz").create(TEXTS[0], "only", trim=False)
    results = {"length": len(audio), "finite": np.isfinite(audio).all()}
    if has_voice:
        frames = np.lib.stride_tricks.sliding_window_view(audio, 1024)[::256]
        results["spectrogram"] = np.abs(np.fft.rfft(frames * np.hanning(1024)))
    return results


def silero() -> Results:
    """On Piper's speech between silences. The first run makes that, so both hear the same."""
    if not os.path.exists("speech.npy"):
        speech = piper()["audio"]
        resampled = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
        np.save("speech.npy", np.pad(resampled, 16000).astype(np.float32))
    package, audio = library("silero_vad"), library("torch").from_numpy(np.load("speech.npy"))
    model = package.load_silero_vad(onnx=True)
    spans = [(each["start"], each["end"]) for each in package.get_speech_timestamps(audio, model)]
    return {"spans": spans, "probabilities": model.audio_forward(audio, 16000)}


CLIENTS: dict[str, Callable[[], Results]] = {
    "magika": magika,
    "fastembed": fastembed,
    "optimum-onnx": optimum,
    "rapidocr": rapidocr,
    "piper-tts": piper,
    "kokoro-onnx": kokoro,
    "silero-vad": silero,
}
"""By the name that pip knows."""


def run_client(name: str, runtime: str) -> None:
    """Inside the environment. Saves the results in the current folder."""
    if runtime == "stridewise":
        library("stridewise.onnx").install()
    results = CLIENTS[name]()
    assert library("onnxruntime").InferenceSession.__module__.startswith(runtime)
    versions = [f"{each} {importlib.metadata.version(each)}" for each in (name, runtime)]
    np.savez(f"{name}.{runtime}.npz", versions=versions, **results)


def compared(key: str, expected: np.ndarray, found: np.ndarray) -> tuple[bool, str]:
    """Whether they agree, and how well."""
    if expected.shape != found.shape or not expected.size:
        return False, f"have shape {found.shape}, against {expected.shape}"
    if expected.dtype.kind != "f":
        same = np.array_equal(expected, found)
        return same, "equal" if same else f"are {found.tolist()}, not {expected.tolist()}"
    order, tolerance = (2, SPECTROGRAM_TOLERANCE) if key == "spectrogram" else (np.inf, TOLERANCE)
    error = np.linalg.norm((found - expected).ravel(), order) / np.linalg.norm(expected.ravel(), order)
    return bool(error <= tolerance), f"{'within' if error <= tolerance else 'off by'} {error:.1e}"


def report(name: str, work: Path) -> bool:
    with np.load(work / f"{name}.onnxruntime.npz") as expected, np.load(work / f"{name}.stridewise.npz") as found:
        verdicts = {key: compared(key, expected[key], found[key]) for key in expected if key != "versions"}
        title = f"{' on '.join(expected['versions'])} and {found['versions'][1]}"
    agree = all(good for good, _ in verdicts.values())
    details = ", ".join(f"{key} {text}" for key, (_, text) in verdicts.items())
    print(f"{title}: {'agree' if agree else 'DIFFER'} ({details})", flush=True)
    return agree


def check(names: list[str], environment: Path, work: Path, *, uninstall: bool) -> bool:
    python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"

    def pip(*arguments: str) -> None:
        subprocess.run([python, "-m", "pip", "--quiet", *arguments], check=True)

    if not environment.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip("install", "--editable", f"{ROOT}[onnx]", "onnxruntime", "torch==2.13.0", *CLIENTS)
    failed = set()
    for runtime in ("onnxruntime", "stridewise"):
        if uninstall and runtime == "stridewise":
            pip("uninstall", "--yes", "onnxruntime")
        for name in names:
            command: list[Any] = [python, Path(__file__).resolve(), name, "--inside", runtime]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True)
            if done.returncode:
                print(f"{name} on {runtime}: FAILED\n{done.stderr[-3000:]}", flush=True)
                failed.add(name)
    return all([report(name, work) for name in names if name not in failed]) and not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", help=f"any of {', '.join(CLIENTS)}; all by default")
    parser.add_argument("--environment", type=Path, help="a folder in which to keep the environment between runs")
    parser.add_argument("--uninstall", action="store_true", help="remove the real onnxruntime before stridewise runs")
    parser.add_argument("--kokoro-voice", type=Path, help="one of Kokoro's voices, such as af_heart.bin")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.clients) - set(CLIENTS):
        parser.error(f"no such client: {', '.join(sorted(unknown))}")
    if arguments.kokoro_voice and not arguments.kokoro_voice.is_file():
        parser.error(f"there is no file {arguments.kokoro_voice}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if arguments.inside:
        run_client(arguments.clients[0], arguments.inside)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        if arguments.kokoro_voice:
            shutil.copyfile(arguments.kokoro_voice, work / VOICE)
        environment = (arguments.environment or work / "venv").resolve()
        return int(not check(arguments.clients or list(CLIENTS), environment, work, uninstall=arguments.uninstall))


if __name__ == "__main__":
    sys.exit(main())
